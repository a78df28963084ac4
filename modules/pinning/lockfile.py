"""A lock, and its file. docs/reference/formats.md has the format, which lasts for ever.

The file may be a stranger's, so nothing is taken from it that has not passed a check here.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.settings import Setting
from modules.files import read_at_most
from modules.library.layouts import DESCRIPTIONS, WEIGHTS
from modules.parsing import parse_document
from modules.receipts.receipt import Making

FORMAT = 1
LARGEST = 4 * 2**20
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

Check = Callable[[Any, str], Any]  # from a value and its name, to the value as it is used


@dataclass(frozen=True)
class Lock:
    path: Path
    making: Making  # as a receipt's, without what holds only on one machine

    @property
    def text(self) -> str:
        return json.dumps({"lock": FORMAT} | self.making, indent=2) + "\n"

    def refusal(self, problems: list[str], code: str = "lock_mismatch") -> LoadstoneError:
        lines = [f"{self.path.name} cannot be rebuilt.", *(f"  {each}" for each in problems)]
        return LoadstoneError("\n".join(lines), code)


def read_lock(path: Path) -> Lock:
    return parse_lock(read_at_most(path, LARGEST), path)


def parse_lock(data: bytes, path: Path) -> Lock:
    try:
        document = parse_document(data)
        if not isinstance(document, dict) or "lock" not in document:
            raise LoadstoneError("It is not a file that `loadstone lock` wrote.")
        if (found := Setting(int, "", 1).parse("lock", document.pop("lock"))) > FORMAT:
            raise LoadstoneError(
                f"A newer Loadstone wrote it, in format {found}, and this one reads format "
                f"{FORMAT}. Update Loadstone."
            )
        return Lock(path, _LOCK(document, ""))
    except LoadstoneError as error:
        raise LoadstoneError(f"The lock {path} cannot be used. {error}", "bad_file") from error


def _wrong(name: str, expected: str, value: Any) -> LoadstoneError:
    if value is None:
        return LoadstoneError(f"{name[:200]} is missing.")
    return LoadstoneError(f"{name[:200]} must be {expected}, not {repr(value)[:80]}.")


def _text(pattern: str, expected: str) -> Check:
    def check(value: Any, name: str) -> str:
        if isinstance(value, str) and not _CONTROL.search(value) and re.fullmatch(pattern, value):
            return value
        raise _wrong(name, expected, value)

    return check


def _of(kind: type) -> Check:
    return lambda value, name: Setting(kind, "").parse(name, value)


def _optional(check: Check) -> Check:
    return lambda value, name: None if value is None else check(value, name)


def _list(item: Check) -> Check:
    def check(value: Any, name: str) -> list[Any]:
        if not isinstance(value, list):
            raise _wrong(name, "a list", value)
        return [item(each, name) for each in value]

    return check


def _table(key: Check | None, item: Check | None, /, **fields: Check) -> Check:
    """It has `fields`, and with a `key` also others, each an `item`. A null is left out."""

    def check(value: Any, name: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise _wrong(name, "a table", value)
        found = {}
        for each in value | fields:
            inner = f"{name}.{each}".lstrip(".")
            if each in fields:
                found[each] = fields[each](value.get(each), inner)
            elif key and item:
                found[each] = key(each, f"A name in {name}") and item(value[each], inner)
            else:
                raise LoadstoneError(f"It has {inner[:80]!r}, which is no part of a lock.")
        return {each: held for each, held in found.items() if held is not None}

    return check


def _section(**fields: Check) -> Check:
    return _table(None, None, **fields)


def _plain(value: Any, name: str) -> Any:
    """A setting's own declaration judges it later. YAML has dates and sets too."""
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError):
        raise _wrong(name, "a plain value", value) from None


_LABEL = _text(".*", "one line of text")
_NAME = _text(r"\w[\w. -]*", "a plain name")
_SHA256 = _text("[0-9a-f]{64}", "a SHA-256")
_RELATIVE = _text(r"(?![/\\])[^:\\]*", "a relative path")
_INSIDE = _text(r"(?!/|(.*/)?\.\.(/|$))[^:\\]*", "a path within the repository")
_ENDINGS = "|".join(map(re.escape, (*WEIGHTS, *DESCRIPTIONS, ".gguf")))
_FILE = _text(rf"(?i)[^/\\:]*({_ENDINGS})", "a file of weights or of settings")
# Nothing that pip could read as a file, an address or an option.
_PINS = _table(
    _text(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "a package's name"),
    _text(
        r"(?a)(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9]+(\.[a-z]*\d+)*)?",
        "an exact version",
    ),
)
_SOURCE = _section(
    repo=_text(r"(?a)\w[\w.-]*/\w[\w.-]*", "owner/name"),
    commit=_optional(_text("([0-9a-f]{40})?", "a commit")),
    path=_optional(_INSIDE),
    files=_list(_FILE),
)
_LOCK = _section(
    model=_section(
        name=_LABEL,
        sha256=_SHA256,
        size=_of(int),
        source=_optional(_SOURCE),
        path=_optional(_RELATIVE),
    ),
    adapter=_optional(_section(name=_LABEL, sha256=_SHA256, path=_optional(_RELATIVE))),
    loader=_section(id=_NAME, build=_LABEL, packages=_PINS, with_torch=_optional(_PINS)),
    plan=_table(
        _NAME,
        _plain,
        ctx_size=_of(int),
        cache_type=_NAME,
        gpu_layers=_list(_of(int)),
        threads=_optional(_of(int)),
        deterministic=_of(bool),
        converter=_optional(_of(int)),
    ),
    preset=_optional(_LABEL),
    sampling=_table(_NAME, _plain),
    chat_template=_optional(_of(str)),
    extensions=_table(
        _LABEL, _section(version=_optional(_LABEL), code=_LABEL, settings=_table(_NAME, _plain))
    ),
    hardware=_table(_NAME, _plain),
    loadstone=_table(_NAME, _plain),
)

"""One preset, and its file. A file without our `loadstone` key is read as another app's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from loaders.sampling import Sampling, constraint_of
from loaders.settings import Setting, parsed, updated
from modules.chat.presets.dialects import from_key_value_lines, translate
from modules.files import decode_text
from modules.parsing import parse_document

MARK, VERSION = "loadstone", 1
MAX_BYTES = 4 * 2**20
_PRIVATE = re.compile(r"proxy|password|secret|api_?key|(^|_)(urls?|headers)($|_)", re.IGNORECASE)


@dataclass(frozen=True)
class Preset:
    name: str
    values: dict[str, Any] = field(default_factory=dict)  # only the settings that it sets
    description: str = ""
    unused: dict[str, Any] = field(default_factory=dict)  # keys that no setting here has
    notes: tuple[str, ...] = ()  # on how it was read
    is_ours: bool = False  # and so cannot be changed
    problem: str = ""  # why it cannot be used

    def as_yaml(self) -> bytes:
        import yaml

        described = {"description": self.description} if self.description else {}
        document = {MARK: VERSION, **described, **self.unused, **self.values}
        return yaml.safe_dump(
            _mended(document), sort_keys=False, allow_unicode=True, width=1000, encoding="utf-8"
        )


def read_document(data: bytes) -> Any:
    return from_key_value_lines(decode_text(data)) or parse_document(data)


def read_preset(name: str, document: Any, settings: Mapping[str, Setting]) -> Preset:
    if not isinstance(document, dict):
        raise LoadstoneError("It must be lines of `setting: value`.")
    stated = {str(key): value for key, value in document.items() if value is not None}
    description = " ".join(str(stated.pop("description", "")).split())
    private = [stated.pop(key) for key in list(stated) if is_private(key, settings)]
    notes = ["Its proxy addresses and passwords were left out."] if any(private) else []
    if MARK not in stated:
        stated, remarks = translate(stated, settings)
        notes += remarks
    elif Setting(int, "", 1).parse(MARK, stated.pop(MARK)) > VERSION:
        raise LoadstoneError("It was written by a newer Loadstone. Update Loadstone.")
    known = spellings(settings)
    unused = {key: value for key, value in stated.items() if key not in known}
    values = parsed(settings, stated)
    constraint_of(updated(Sampling(), values))  # refuses two
    return Preset(name, values, description, unused, tuple(notes))


def is_private(key: str, settings: Mapping[str, Setting]) -> bool:
    return key not in settings and _PRIVATE.search(key) is not None


def spellings(settings: Mapping[str, Setting]) -> set[str]:
    return {spelling for name, each in settings.items() for spelling in (name, *each.aliases)}


def _mended(value: Any) -> Any:
    """JSON can hold half a surrogate pair. Written as YAML, it could not be read again."""
    if isinstance(value, dict):
        return {_mended(key): _mended(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_mended, value)]
    return well_formed(value) if isinstance(value, str) else value

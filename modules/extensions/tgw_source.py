"""Reads a text-generation-webui script without running it.

That app's internals are a package `modules`, as ours are, so an import of them would not simply
fail: it might get something of ours. They are found here first.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from loaders.settings import Setting, listed
from modules.files import decode_text, read_at_most

MAX_BYTES = 2**20  # of one file; its tree takes hundreds of times as much

UNRUN_HOOKS = (
    "custom_generate_reply",
    "custom_generate_chat_prompt",
    "custom_tokenized_length",
    "tokenizer_modifier",
    "logits_processor_modifier",
)


def check_script(folder: Path) -> None:
    """Raises, naming all that it needs and cannot have."""
    internals: set[str] = set()
    waiting, seen = [folder / "script.py"], set()
    while waiting:
        if (path := waiting.pop()) in seen:
            continue
        seen.add(path)
        for level, parts in _imports(_parse(path)):
            if level:
                waiting += _files(path.parents[min(level, len(path.parents)) - 1], parts, folder)
            elif parts[:2] == ["extensions", folder.name]:
                waiting += _files(folder, parts[2:], folder)
            elif parts[0] == "server":
                internals.add("server")
            elif parts[0] == "modules" or (parts[0] == "extensions" and parts[1:]):
                internals.add(".".join(parts[:2]))
            else:  # some add their own folder to sys.path
                waiting += _files(folder, parts, folder) + _files(path.parent, parts, folder)
    refuse(internals, _defined(_parse(folder / "script.py")))


def refuse(internals: Iterable[str], defined: Iterable[str]) -> None:
    reasons = []
    if names := ", ".join(sorted(internals)):
        reasons.append(f"It needs text-generation-webui's internals: {names}.")
    if hooks := sorted({*defined} & {*UNRUN_HOOKS}):
        reasons.append(f"It has {listed(hooks)}, which Loadstone does not run.")
    if reasons:
        raise LoadstoneError(" ".join([*reasons, "docs/moving.md says how to port it."]))


def read_params(folder: Path) -> tuple[str, dict[str, Setting]]:
    """Its display name, and a setting for each of its `params` that is written as a plain value."""
    values: dict[str, Any] = {}
    with suppress(LoadstoneError):  # `check_script` reports it
        values = dict(_params(_parse(folder / "script.py")))
    title = str(values.pop("display_name", ""))
    values.pop("is_tab", None)
    settings = {
        setting_name(key): Setting(type(value), f'The script\'s params["{key}"].', default=value)
        for key, value in values.items()
    }
    return title, {name: each for name, each in settings.items() if name[:1].isalpha()}


def setting_name(key: object) -> str:
    return re.sub("[^a-z0-9]+", "_", str(key).lower()).strip("_")


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(decode_text(read_at_most(path, MAX_BYTES)), path.name)
    except SyntaxError as error:
        where = f" ({path.name}, line {error.lineno})" if error.lineno else f" ({path.name})"
        raise LoadstoneError(f"SyntaxError: {error.msg}{where}") from error
    except (RecursionError, MemoryError) as error:  # which is how Python's parser says so
        raise LoadstoneError(f"{path.name} is nested too deeply.") from error
    except ValueError as error:
        raise LoadstoneError(f"{path.name} cannot be read: {error}") from error


def _imports(tree: ast.Module) -> Iterator[tuple[int, list[str]]]:
    """Each one's number of leading dots and its dotted name, wherever in the file it is."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from ((0, alias.name.split(".")) for alias in names)
            case ast.ImportFrom(module, names, level):
                parents = module.split(".") if module else []
                yield from ((level, [*parents, alias.name]) for alias in names)
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(name)), *_],
            ):
                yield len(name) - len(name.lstrip(".")), name.lstrip(".").split(".")


def _files(start: Path, parts: list[str], folder: Path) -> list[Path]:
    """The script's own files that importing `parts` from `start` would run."""
    steps = [start.joinpath(*parts[:end]) for end in range(len(parts) + 1)]
    files = [each for step in steps for each in (step / "__init__.py", Path(f"{step}.py"))]
    return [path for path in files if path.is_relative_to(folder) and os.path.isfile(path)]


def _defined(tree: ast.Module) -> Iterator[str]:
    for node in tree.body:
        match node:
            case ast.FunctionDef(name) | ast.Assign([ast.Name(name), *_]):
                yield name
            case ast.ImportFrom(names=names):
                yield from (alias.asname or alias.name for alias in names)


def _params(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name("params")], ast.Dict(keys, values)) | ast.AnnAssign(
                ast.Name("params"), _, ast.Dict(keys, values)
            ):
                for key, value in zip(keys, values, strict=True):
                    # It is worked out as the script runs, or no control could hold it.
                    with suppress(ValueError, TypeError, OverflowError, LoadstoneError):
                        name, plain = key and ast.literal_eval(key), ast.literal_eval(value)
                        if isinstance(name, str) and isinstance(plain, bool | int | float | str):
                            plain = well_formed(plain) if isinstance(plain, str) else plain
                            yield well_formed(name), Setting(type(plain), "").parse(name, plain)

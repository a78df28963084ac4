"""Imports an extension's code and calls its hooks, in the app and in a worker alike.

Each extension has a plugin manager to itself, so that a failure is known to be its own.
"""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed

API_VERSION = 1
FAILURES = (Exception, SystemExit)  # an extension may not end the process either
_GIVE_MANY = (
    *("change_history", "contribute_prompt", "draw_reply", "greetings", "characters"),
    *("choose_cache_types", "loaders"),
)

hook = pluggy.HookimplMarker("loadstone")
hookspec = pluggy.HookspecMarker("loadstone")(firstresult=True)


class Plugin:
    def __init__(self, specification: type, code: object) -> None:
        """Raises if `code` has a hook, or a hook's argument, that `specification` lacks."""
        self._manager = manager = pluggy.PluginManager("loadstone")
        manager.add_hookspecs(specification)
        try:
            manager.register(code)
        except pluggy.PluginValidationError as error:
            raise LoadstoneError(" ".join(str(error).partition(" for ")[2].split())) from error
        callers = manager.get_hookcallers(code) or []
        if unknown := [caller.name for caller in callers if not caller.has_spec()]:
            raise LoadstoneError(f"There is no hook {unknown[0]} for this file.")
        self.hooks = frozenset(caller.name for caller in callers)
        for name in vars(specification):
            if inspect.isfunction(function := getattr(code, name, None)):
                if name in self.hooks:
                    check_plain(function, name, may_yield=name in _GIVE_MANY)
                elif not self.hooks:  # in a file that has some, it may be a helper
                    raise LoadstoneError(f"Its function {name} needs @hook on the line above.")

    def call(self, name: str, /, **arguments: Any) -> Any:
        return getattr(self._manager.hook, name)(**arguments)


def check_plain(function: Any, what: str, *, may_yield: bool = False) -> None:
    """The body of any other kind would never run, and its result would pass for true."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise LoadstoneError(f"{what} must be a plain def, not an async one.")
    if inspect.isgeneratorfunction(function) and not may_yield:
        raise LoadstoneError(f"{what} must return its result, not yield it.")


def import_part(folder: Path, part: str, revision: int = 0) -> ModuleType:
    """A folder is a package of its own, so its files can import each other with a leading dot."""
    key = hashlib.sha256(ascii((str(folder), revision)).encode()).hexdigest()[:12]
    package = f"loadstone_extension_{key}"
    if package not in sys.modules:
        spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = importlib.util.module_from_spec(spec)
        importlib.invalidate_caches()
    return importlib.import_module(f"{package}.{part}")


def describe_failure(error: BaseException, folder: Path) -> str:
    """One line, with the last place in the extension's own files."""
    if isinstance(error, LoadstoneError):
        return well_formed(str(error))
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        if (folder / f"{error.name}.py").is_file() or (folder / error.name).is_dir():
            return f"It must import its own files with a dot: `from . import {error.name}`."
        how = f'`"{sys.executable}" -m pip install {error.name}`'
        return f"It needs the package {error.name}, which is not installed. Try {how}."
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(folder)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return well_formed(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}{place}")

"""The loaders and cache types that there are: ours, and those of the extensions as they are now."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.memory import CACHE_BYTES
from loaders.registry import CodedType, LoaderSpec, find_loaders
from modules.extensions.extension import Extension, ExtensionFailed
from modules.extensions.guest_loaders import Guest
from modules.extensions.host import Extensions


class Catalogue:
    def __init__(self, extensions: Extensions) -> None:
        self._extensions, self._ours = extensions, find_loaders()
        self._lock = threading.RLock()
        self._made_for: object = None
        self._specs: tuple[LoaderSpec, ...] = ()
        self._failures: list[str] = []

    @property
    def specs(self) -> Sequence[LoaderSpec]:
        """Each carries the extensions' cache types."""
        with self._lock:
            self._refresh()
            return self._specs

    @property
    def failures(self) -> Sequence[str]:
        """Why any loader or cache type that an extension offers was left out."""
        with self._lock:
            self._refresh()
            return tuple(self._failures)

    def chooser(self) -> "CacheChooser":
        known = {*CACHE_BYTES, *self.specs[0].coded_types}
        return CacheChooser(self._extensions, self._having("choose_cache_types"), known)

    def note(self, name: str, cause: str) -> None:
        self._extensions.note(ExtensionFailed(name, cause))

    def _refresh(self) -> None:
        extensions = self._extensions
        state = [(e, extensions.is_enabled(e.name), dict(e.settings)) for e in extensions.all]
        if state != self._made_for:
            self._failures = []
            specs = self._loaders()
            coded = self._coded_types()
            self._specs = tuple(replace(spec, coded_types=coded) for spec in specs)
            self._made_for = state

    def _loaders(self) -> list[LoaderSpec]:
        specs = list(self._ours)
        for extension in self._having("loaders"):
            guest = Guest(extension, self._extensions.note)
            try:
                offered = extension.ask("loaders", _many) or ()
            except ExtensionFailed as failure:
                self._leave_out(failure)
                continue
            for spec in offered:
                try:
                    specs.append(guest.admit(spec, specs))
                except ExtensionFailed as failure:
                    self._leave_out(failure)
        return specs

    def _coded_types(self) -> dict[str, CodedType]:
        """Those of extensions that are off too, so that a refusal can say which to turn on."""
        types: dict[str, CodedType] = {}
        for extension in self._extensions.all:
            for name, packing in extension.manifest.cache_types.items():
                coded = CodedType(packing, extension.for_worker({}), self._is_on(extension))
                if name not in types or (coded.is_on and not types[name].is_on):
                    types[name] = coded
                elif coded.is_on:
                    owner = types[name].extension.name
                    cause = f"The cache type {name} belongs to {owner}, which comes first."
                    self._leave_out(ExtensionFailed(extension.name, cause))
        return types

    def _having(self, hook: str) -> list[Extension]:
        """A script.py has neither of our hooks, and is too slow to import for every command."""
        with_code = (each for each in self._extensions.all if each.manifest.has("app.py"))
        return [each for each in with_code if self._is_on(each) and hook in each.hooks]

    def _is_on(self, extension: Extension) -> bool:
        return self._extensions.is_enabled(extension.name) and extension.can_run

    def _leave_out(self, failure: ExtensionFailed) -> None:
        self._extensions.note(failure)
        self._failures.append(str(failure))


class CacheChooser:
    """For one ranking: it asks each question once, and keeps what went wrong."""

    def __init__(self, host: Extensions, asked: Sequence[Extension], known: set[str]) -> None:
        self._host, self._asked, self._known = host, asked, known
        self._answers: dict[object, tuple[tuple[str, ...], str]] = {}
        self._failures: dict[str, str] = {}

    @property
    def failures(self) -> Sequence[str]:
        return tuple(self._failures.values())

    def __call__(
        self, model: ModelFacts, loader: str, offered: tuple[str, ...]
    ) -> tuple[tuple[str, ...], str]:
        if (loader, offered) not in self._answers:
            self._answers[loader, offered] = self._ask(model, loader, offered)
        return self._answers[loader, offered]

    def _ask(
        self, model: ModelFacts, loader: str, offered: tuple[str, ...]
    ) -> tuple[tuple[str, ...], str]:
        """The last one first, so that a user's extension overrules a bundled one."""
        for extension in reversed(self._asked):
            try:
                names = extension.ask(
                    "choose_cache_types", self._names, model=model, loader=loader, offered=offered
                )
            except ExtensionFailed as failure:
                self._host.note(failure)
                self._failures[failure.name] = str(failure)
                continue
            if usable := tuple(name for name in names or () if name in offered):
                return usable, extension.name
        return ("f16",), ""

    def _names(self, answer: Any) -> tuple[Any, ...]:
        for name in (names := _many(answer)):
            if not isinstance(name, str) or name not in self._known:
                raise LoadstoneError(f"It chose {repr(name)[:60]}, which is no cache type.")
        return names


def _many(answer: Any) -> tuple[Any, ...]:
    if isinstance(answer, (str, set)) or not isinstance(answer, Iterable):
        raise LoadstoneError(f"It answered {repr(answer)[:60]}, not a list.")
    return tuple(answer)

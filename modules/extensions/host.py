"""Owns the extensions: which are on, their order and settings. None needs a restart."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling, check_sampling
from loaders.settings import Setting, parsed, updated
from modules.extensions.discovery import discover
from modules.extensions.extension import Extension, ExtensionFailed, LiveSettings
from modules.extensions.manifest import Manifest
from modules.storage.records import Records


class Extensions:
    def __init__(self, folder: Path, records: Records, given: Sequence[str] = ()) -> None:
        """Those `given` on the command line are on for this run, and come last, in that order."""
        self.folder, self._records, self._given = folder, records, given
        self._lock = threading.RLock()
        self._revisions = itertools.count()
        self._by_name: dict[str, Extension] = {}  # in order; replaced whole
        self._enabled: frozenset[str] = frozenset()
        self.on_fault: Callable[[str], None] = lambda _: None  # told of each new one
        self.changes = 0  # goes up with each, for whatever is derived from the extensions
        self.reload()

    @property
    def all(self) -> list[Extension]:
        return list(self._by_name.values())

    @property
    def active(self) -> list[Extension]:
        """Those that are on and whose code imports."""
        return [each for each in self.all if self.is_enabled(each.name) and each.can_run]

    @property
    def problems(self) -> list[str]:
        """Of those that are on, and cannot run."""
        active = self.active
        idle = [each for each in self.all if self.is_enabled(each.name) and each not in active]
        return [f"The extension {each.name} is not running. {each.problem}" for each in idle]

    def named(self, name: str) -> Extension:
        if name not in self._by_name:
            message = f"There is no extension {name!r}. Choose from {', '.join(self._by_name)}."
            raise LoadstoneError(message, "invalid_request")
        return self._by_name[name]

    def is_enabled(self, name: str) -> bool:
        return name in self._enabled

    def reload(self) -> None:
        """Looks for them again, and imports their code afresh."""
        with self._changing():
            manifests, given = discover(self.folder, self._given)
            saved: dict[str, dict[str, Any]] = defaultdict(dict)
            with suppress(LoadstoneError):  # or a damaged database would stop --help and doctor too
                saved.update((name, self._saved(name)) for name in manifests)
            revision, was_enabled, known = next(self._revisions), self._enabled, self._by_name

            def place(name: str) -> tuple[int, int, bool]:
                flagged = given.index(name) if name in given else -1
                is_users = manifests[name].origin != "bundled"
                return flagged, saved[name].get("place", len(manifests)), is_users

            def is_on(name: str) -> bool:
                if name in given:
                    return name in was_enabled or name not in known
                return bool(saved[name].get("enabled", manifests[name].on_by_default))

            self._enabled = frozenset(filter(is_on, manifests))
            self._by_name = {
                name: self._renewed(manifests[name], saved[name].get("settings", {}), revision)
                for name in sorted(manifests, key=place)
            }

    def enable(self, name: str, is_on: bool) -> None:
        with self._changing():
            self._save(self.named(name).name, enabled=is_on)
            self.named(name).fault = ""
            self._enabled = self._enabled | {name} if is_on else self._enabled - {name}

    def move(self, name: str, steps: int) -> None:
        with self._changing():
            names = list(self._by_name)
            place = names.index(self.named(name).name)
            names.insert(max(0, place + steps), names.pop(place))
            for place, each in enumerate(names):
                self._save(each, place=place)
            self._by_name = {each: self._by_name[each] for each in names}

    def configure(self, name: str, values: Mapping[str, Any]) -> None:
        """All of them are saved, or none."""
        with self._changing():
            extension = self.named(name)
            settings = extension.manifest.settings
            if unknown := values.keys() - settings.keys():
                raise LoadstoneError(f"{name} has no setting {min(unknown)}.", "invalid_request")
            merged = {**self._saved(name).get("settings", {}), **parsed(settings, values)}
            self._save(name, settings=merged)
            extension.settings.replace(extension.manifest, merged)
            extension.fault = ""

    @property
    def sampler_settings(self) -> dict[str, Setting]:
        """Of every extension, on or off, so that a preset that names one always opens."""
        ranked = sorted(self.all, key=lambda each: self.is_enabled(each.name))
        return {k: v for each in ranked for k, v in each.manifest.sampler_settings.items()}

    def unheard(self, sampling: Sampling) -> list[str]:
        """Says which of its settings no running extension takes."""
        heard = {name for each in self.active for name in each.manifest.sampler_settings}
        return [
            f"{name} needs the extension {extension.name}, which is not on."
            for extension in self.all
            for name, setting in extension.manifest.sampler_settings.items()
            if name not in heard and sampling.extra.get(name, setting.default) != setting.default
        ]

    def sampling(self, base: Sampling, values: Mapping[str, Any]) -> Sampling:
        """`base` with whatever sampler settings `values` names, the extensions' too."""
        extra = base.extra | parsed(self.sampler_settings, values)
        sampling = replace(updated(base, values), extra=extra)
        check_sampling(sampling, (name for each in self.all for name in each.manifest.samplers))
        return sampling

    def answers(
        self, hook: str, accept: Callable[[Any], Any], /, **arguments: Any
    ) -> Iterator[tuple[str, Any]]:
        """Each active extension's name and result. One that fails is noted, and passed over."""
        for extension in self.active:
            try:
                if (result := extension.ask(hook, accept, **arguments)) is not None:
                    yield extension.name, result
            except ExtensionFailed as failure:
                self.note(failure)

    def note(self, failure: ExtensionFailed) -> None:
        extension = self._by_name.get(failure.name)
        if extension and extension.fault != failure.cause:
            extension.fault = failure.cause
            self.on_fault(str(failure))

    def _renewed(self, manifest: Manifest, saved: Mapping[str, Any], revision: int) -> Extension:
        old = self._by_name.get(manifest.name)
        settings = old.settings if old else LiveSettings()
        settings.replace(manifest, saved)
        if old and old.outlasts_reload(manifest):
            return old
        return Extension(manifest, settings, revision)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            yield
            self.changes += 1

    def _saved(self, name: str) -> dict[str, Any]:
        return self._records.get(name) or {}

    def _save(self, name: str, **values: Any) -> None:
        self._records.set(name, self._saved(name) | values)

"""One extension in the app: its settings, its code once that is needed, and what went wrong."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from functools import cached_property
from typing import Any

from loaders.errors import LoadstoneError
from loaders.plugins import FAILURES, Plugin, describe_failure, import_part
from loaders.protocol import WorkerExtension
from modules.extensions import tgw
from modules.extensions.hooks import AppHooks
from modules.extensions.manifest import CODE_FILES, Manifest
from modules.files import code_digest

START_UP_HOOKS = {"tab", "routes"}

log = logging.getLogger("loadstone.extensions")


class Extension:
    def __init__(self, manifest: Manifest, settings: "LiveSettings", revision: int) -> None:
        self.manifest, self.name, self.title = manifest, manifest.name, manifest.title
        self.problem = manifest.problem  # why it does not run at all
        self.fault = ""  # its latest failure in a hook
        self.settings = settings
        self._revision = revision
        self._plugin: Plugin | None = None
        self._imported_from: object = None
        self._importing = threading.RLock()

    @property
    def hooks(self) -> frozenset[str]:
        """The app's hooks that it has. The first look imports it."""
        with self._importing:
            if self._imported_from is None and not self.problem:
                try:
                    with self.running():
                        self._imported_from = self._sources()
                        self._plugin = self._import()
                except ExtensionFailed as failure:
                    self.problem = failure.cause
        return self._plugin.hooks if self._plugin else frozenset()

    @property
    def can_run(self) -> bool:
        return bool(self.hooks or not self.problem)

    @cached_property
    def has_worker(self) -> bool:
        return self.manifest.has("worker.py")

    @cached_property
    def code_digest(self) -> str:
        """Few authors raise a version for each change."""
        try:
            return code_digest(self.manifest.folder, "extension.yaml", *CODE_FILES)
        except OSError:
            return ""

    def outlasts_reload(self, manifest: Manifest) -> bool:
        """Imported again for nothing, it would no longer share state with its tab and routes."""
        is_mounted = bool(self._plugin and self._plugin.hooks & START_UP_HOOKS)
        return is_mounted and (manifest, self._sources()) == (self.manifest, self._imported_from)

    def ask(self, hook: str, accept: Callable[[Any], Any], /, **arguments: Any) -> Any:
        """The hook's result as `accept` converts it, or None. A failure is `ExtensionFailed`."""
        if hook not in self.hooks:
            return None
        assert self._plugin
        with self.running():
            result = self._plugin.call(hook, settings=self.settings, **arguments)
            return None if result is None else accept(result)

    @contextmanager
    def running(self, *answers: type[Exception]) -> Iterator[None]:
        """Around its code. What that raises becomes `ExtensionFailed`, unless among `answers`."""
        # A command's output is written by the main thread, and a stray print would spoil it.
        is_command = threading.current_thread() is threading.main_thread()
        try:
            with redirect_stdout(sys.stderr) if is_command else nullcontext():
                yield
        except answers:
            raise
        except FAILURES as error:
            raise self.failure(error) from error

    def failure(self, error: BaseException) -> "ExtensionFailed":
        log.debug("The extension %s failed", self.name, exc_info=error)
        return ExtensionFailed(self.name, describe_failure(error, self.manifest.folder), error)

    def for_worker(self, sampler_values: Mapping[str, Any]) -> WorkerExtension:
        declared = self.manifest.sampler_settings
        values = {name: sampler_values.get(name, each.default) for name, each in declared.items()}
        folder = str(self.manifest.folder)
        return WorkerExtension(self.name, folder, self._revision, {**self.settings, **values})

    def _sources(self) -> dict[str, int]:
        files = (path for path in self.manifest.folder.rglob("*.py") if path.is_file())
        return {str(path): path.stat().st_mtime_ns for path in files}

    def _import(self) -> Plugin | None:
        if self.manifest.has("worker.py"):  # the rest shows only in a loader's own environment
            path = self.manifest.folder / "worker.py"
            compile(path.read_bytes(), path, "exec")
        if self.manifest.has("app.py"):
            return Plugin(AppHooks, import_part(self.manifest.folder, "app", self._revision))
        if self.manifest.has("script.py"):
            return Plugin(AppHooks, tgw.adapt(self.manifest, self.settings))
        return None


class ExtensionFailed(LoadstoneError):
    def __init__(self, name: str, cause: str, error: BaseException | None = None) -> None:
        super().__init__(f"The extension {name} failed, and was left out. {cause}")
        self.name, self.cause = name, cause
        self.is_refusal = isinstance(error, LoadstoneError)  # it has said why in its own words


class LiveSettings(Mapping[str, Any]):
    """A live view, so that a tab or a route made at start-up sees later changes."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def replace(self, manifest: Manifest, saved: Mapping[str, Any]) -> None:
        values = {name: setting.default for name, setting in manifest.settings.items()}
        for name in values.keys() & saved.keys():
            with suppress(LoadstoneError):  # a new version of the extension may allow less
                values[name] = manifest.settings[name].parse(name, saved[name])
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

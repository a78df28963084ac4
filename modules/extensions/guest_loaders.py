"""Checks an extension's loaders, and wraps their functions so that a failure is named."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import CACHE_BYTES, Footprint, Setup
from loaders.registry import Build, EngineSpec, Fit, LoaderSpec, Misfit
from loaders.server_dialect import ServerDialect
from loaders.servers import Invocation, ServerSpec
from loaders.settings import listed
from modules.environments.recipe import read_pins
from modules.extensions.annotations import check
from modules.extensions.extension import Extension, ExtensionFailed

Result = TypeVar("Result")

_ID = re.compile("[a-z][a-z0-9_]{0,31}")
# An id names folders beside the app's own environments, and files, on Windows too.
_RESERVED = re.compile(r"app|dev|torch|con|prn|aux|nul|com\d|lpt\d")
_LOOP_TEST = "import jinja2, numpy\n"  # what the generation loop itself needs


@dataclass(frozen=True)
class Guest:
    extension: Extension
    note: Callable[[ExtensionFailed], None]

    def admit(self, spec: Any, others: Sequence[LoaderSpec]) -> LoaderSpec:
        """It raises `ExtensionFailed`, and so do the result's `assess` and `footprint`."""
        return self._attempt(self._admitted, spec, others)

    def _admitted(self, spec: LoaderSpec, others: Sequence[LoaderSpec]) -> LoaderSpec:
        check(spec, LoaderSpec, "A loader")
        for name in (spec.id, *spec.aliases):
            if any(other.answers_to(name) for other in others) or _RESERVED.fullmatch(name):
                raise LoadstoneError(f"The name {name} is taken. Give the loader another.")
            if not _ID.fullmatch(name):
                rule = "up to 32 small letters, digits and underscores, starting with a letter"
                raise LoadstoneError(f"A loader's id is {rule}, and {name[:60]!r} is not.")
        if spec.settings:  # each would become a flag, and could clash with any other
            raise LoadstoneError(f"The settings of {spec.id} belong in extension.yaml.")
        return replace(
            spec,
            assess=partial(self._attempt, _assess, spec),
            footprint=partial(self._attempt, _footprint, spec),
            engine=spec.engine and self._engine(spec.id, spec.engine, others),
            home=self.extension.for_worker({}),
        )

    def _engine(self, name: str, engine: EngineSpec, others: Sequence[LoaderSpec]) -> EngineSpec:
        manifest, file = self.extension.manifest, engine.module.replace(".", "/") + ".py"
        if not (all(map(str.isidentifier, engine.module.split("."))) and manifest.has(file)):
            raise LoadstoneError(f"Its folder has no module {engine.module!r}, for {name}.")
        lenders = [other.id for other in others if other.engine and not other.home]
        if engine.borrows and engine.borrows not in lenders:
            choices = listed(lenders, "or")
            raise LoadstoneError(f"{name} can borrow from {choices}, not {engine.borrows!r}.")
        pins = f"requirements/{name}.txt"
        needs_pins = engine.builds and not engine.borrows
        if needs_pins and not (manifest.has(pins) and read_pins(manifest.folder / pins)):
            raise LoadstoneError(f"{name} needs pins in {pins}, or an environment that it borrows.")
        return replace(
            engine,
            builds=engine.builds and partial(self._builds, engine.builds),
            smoke_test=_LOOP_TEST + engine.smoke_test,
            server=engine.server and self._server(engine.server),
            installs_itself=False,
        )

    def _server(self, server: ServerSpec) -> ServerSpec:
        def checked(name: str, kind: type, argument: Any) -> Any:
            check(result := getattr(server, name)(argument), kind, f"The result of {name}")
            return result

        return replace(
            server,
            invoke=partial(self._attempt, checked, "invoke", Invocation),
            dialect=partial(self._attempt, checked, "dialect", ServerDialect),
        )

    def _builds(self, builds: Callable[[Hardware], Any], hardware: Hardware) -> Any:
        def checked() -> Any:
            check(result := builds(hardware), list[Build] | Misfit, "The result of builds")
            return result or Misfit("It has no build for this machine.")

        try:
            return self._attempt(checked)
        except ExtensionFailed as failure:
            return Misfit(str(failure))

    def _attempt(self, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            with self.extension.running():
                return function(*arguments)
        except ExtensionFailed as failure:
            self.note(failure)
            raise


def _assess(
    spec: LoaderSpec, model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]
) -> Fit | Misfit:
    check(fit := spec.assess(model, hardware, dict(chosen)), Fit | Misfit, "The result of assess")
    if isinstance(fit, Fit):
        if "f16" not in fit.cache_types or not CACHE_BYTES.keys() >= set(fit.cache_types):
            others = listed([name for name in CACHE_BYTES if name != "f16"], "or")
            raise LoadstoneError(f"Fit.cache_types must have f16, and may have {others}.")
        try:
            return replace(fit, defaults=json.loads(json.dumps(dict(fit.defaults))))
        except (TypeError, ValueError) as error:
            raise LoadstoneError(f"Fit.defaults must be JSON. {error}.") from error
    return fit


def _footprint(spec: LoaderSpec, model: ModelFacts, setup: Setup) -> Footprint:
    check(need := spec.footprint(model, setup), Footprint, "The result of footprint")
    if len(need.caches) != len(model.shape.layers):
        count = len(model.shape.layers)
        raise LoadstoneError(f"Footprint.caches must have a size for each of the {count} layers.")
    return need

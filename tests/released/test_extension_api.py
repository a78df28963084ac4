"""What extensions may rely on. Whatever else these modules and classes have may change."""

import dataclasses
import inspect

from loaders import facts, hardware, memory, protocol, servers
from loaders import hooks as worker
from loaders.engines import kit
from loaders.runtime.engine import Engine, Run
from modules.extensions import discovery, manifest
from modules.extensions import hooks as app
from tests.support.released import RELEASED, check_released

MODULES = (worker, app, kit)
EXPORTED = {name: getattr(module, name) for module in MODULES for name in module.__all__}
# An extension is handed these, or writes one, without importing them.
UNNAMED = (
    *(protocol.ToolCall, protocol.Load, facts.ModelFacts, facts.Weights, facts.Shape, facts.Layer),
    *(hardware.Hardware, hardware.Gpu, memory.Setup, servers.Assignment, Engine, Run),
)
CLASSES = {each.__name__: each for each in (*EXPORTED.values(), *UNNAMED) if inspect.isclass(each)}
# Extensions make these, so none may come to need more, or to take its arguments in another order.
MADE = {"Card": 2, "Contribution": 4, "Input": 2, "Message": 2, "Span": 3, "Footprint": 4}
MADE |= {"LoaderSpec": 4, "EngineSpec": 1, "Fit": 2, "Misfit": 2, "EngineInfo": 7, "Vocabulary": 7}
MADE |= {"ServerSpec": 3, "Invocation": 4, "ServerDialect": 4}


def names():
    yield from (f"{module.__name__}.{name}" for module in MODULES for name in module.__all__)
    for file, specification in {"worker.py": worker.WorkerHooks, "app.py": app.AppHooks}.items():
        for name, function in inspect.getmembers(specification, inspect.isfunction):
            yield from (f"{file}: {name} takes {each}" for each in arguments(function))
    yield f"entry point: {discovery.ENTRY_POINTS}"
    yield from (f"extension.yaml: {key}" for key in manifest.KEYS if key != "on_by_default")
    yield from (f"extension.yaml: a setting's {key}" for key in manifest.SETTING_KEYS)
    yield from (f"extension.yaml: the type {kind}" for kind in manifest.KINDS)


def constructors():
    for name, count in MADE.items():
        given = inspect.signature(CLASSES[name]).parameters.values()
        yield f"{name} needs {', '.join(p.name for p in given if p.default is p.empty)}"
        yield from (
            f"{name} takes {p.name} in place {n}" for n, p in enumerate([*given][:count], 1)
        )


def members():
    for name, kind in CLASSES.items():
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        yield from (f"{name}.{field.name}" for field in fields)
        yield from (f"{name}.{each}" for each in inspect.get_annotations(kind))
        for member, value in vars(kind).items():
            call = f"({', '.join(arguments(value))})" if inspect.isfunction(value) else ""
            yield f"{name}.{member}{call}"


def arguments(method):
    return [*inspect.signature(method).parameters][1:]


def test_the_extension_interface_is_only_added_to():
    """A class's member is public once it is in the list."""
    listed = (RELEASED / "extension-api.txt").read_text("utf-8").splitlines()
    check_released("extension-api", [*names(), *constructors(), *{*members()} & {*listed}])

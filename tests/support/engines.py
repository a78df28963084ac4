"""Opens the real engines inside the test's own process."""

import importlib

from loaders.protocol import Load
from loaders.registry import find_loaders
from loaders.repack.convert import repack


def open_engine(loader, path, ctx_size=512, **options):
    (spec,) = (spec for spec in find_loaders() if spec.id == loader)
    request = Load(spec.engine.module, str(path), ctx_size, threads=1, **options)
    return importlib.import_module(spec.engine.module).open_engine(request, lambda *_: None)


def repacked(folder, scratch):
    target = scratch / f"{folder.name}.gguf"
    repack(str(folder), str(target), lambda *_: None)
    return target

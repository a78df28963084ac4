"""Opens the real engines: in this process if it has their packages, else in their environment."""

import functools
import importlib
import os
import pickle
import subprocess
import weakref

import numpy as np
import pytest

from loaders import lending
from loaders.errors import LoadstoneError
from loaders.protocol import Load, Repack, WorkerExtension
from loaders.registry import find_loaders
from loaders.repack.convert import repack
from modules.environments.shelf import Shelf
from modules.paths import ROOT, cache_folder
from modules.planning.probe import probe_hardware

KV_CACHE_8BIT = WorkerExtension("kv_cache_8bit", str(ROOT / "extensions/kv_cache_8bit"))


@functools.cache
def shelf_of(loader):
    (spec,) = (spec for spec in find_loaders() if spec.id == loader)
    return Shelf(spec, probe_hardware(), cache_folder())


def environment_of(loader):
    shelf = shelf_of(loader)
    return shelf.current or pytest.skip(f"{loader} is not installed. {shelf.obstacle}")


def run_in(loader, code):
    """Runs Python in the loader's environment, where `loaders` and `tests` can be imported."""
    environment = environment_of(loader)
    variables = os.environ | environment.variables()
    return subprocess.check_output(environment.command(code), env=variables, encoding="utf-8")


def open_engine(loader, path, ctx_size=512, threads=1, **options):
    engine = shelf_of(loader).engine
    if shelf_of(loader).spec.takes_codecs and options.get("cache_type") in ("q8", "q4"):
        options.setdefault("codec", KV_CACHE_8BIT)
    request = Load(engine.module, str(path), ctx_size, threads, **options)
    if not engine.installs_itself:
        return DistantEngine(environment_of(loader), request)
    return importlib.import_module(engine.module).open_engine(request, lambda *_: None)


class DistantEngine:
    """The other end is `distant.py`."""

    def __init__(self, environment, request):
        self._process = process = subprocess.Popen(
            environment.command("import tests.support.distant as distant; distant.serve()"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | lending.offer() | environment.variables(),
        )
        self.close = weakref.finalize(self, lambda: (process.kill(), process.communicate()))
        self.info = self._call("open", request)

    def __getattr__(self, name):
        if name in ("forward_unless", "save", "restore"):  # their arguments cannot be sent
            raise AttributeError(name)
        return functools.partial(self._call, name)

    def forward(self, runs):
        arrays = self._call("forward", runs)
        return [np.frombuffer(data, dtype).reshape(shape).copy() for data, dtype, shape in arrays]

    def _call(self, name, *arguments, **options):
        pickle.dump((name, arguments, options), self._process.stdin)
        self._process.stdin.flush()
        result, failure = pickle.load(self._process.stdout)
        if failure:
            raise LoadstoneError(failure.message, failure.code)
        return result


def repacked(folder, scratch, **options):
    target = scratch / f"{folder.name}.gguf"
    repack(Repack(str(folder), str(target), **options), lambda *_: None)
    return target

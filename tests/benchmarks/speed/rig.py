"""The files and the servers that the workloads share. Each is made when it is first wanted."""

import functools
import itertools
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from loaders.protocol import Repack
from modules.library.inspection import inspect_model
from tests.benchmarks.speed.apart import Apart
from tests.benchmarks.speed.client import Unfair, ask_together
from tests.benchmarks.speed.pairing import Effort, in_turns
from tests.benchmarks.speed.prompts import Prompts
from tests.benchmarks.speed.servers import BOTH, CPU, GPU, Loadstone, Peer, PeerProgram, family
from tests.support.product import real_model

Q4_0, BF16 = "Q4_0", "BF16"
STILL_SECONDS, STILL_SHARE, MOST_SETTLING = 0.06, 0.2, 120


class Rig:
    def __init__(self, options, sizes, scratch):
        self.options, self.sizes, self.threads = options, sizes, options.threads
        self.kinds = (Q4_0,) if options.synthetic else (Q4_0, BF16)
        self.prompts, self.program = Prompts(), PeerProgram(options.llama_server)
        self.bandwidths = dict.fromkeys((CPU, GPU, BOTH))  # in bytes a second, where measured
        self.instructions = ""  # that our llama.cpp was built with
        self._kept = Path(options.keep or Path(scratch, "models"))
        self._folders = (Path(scratch, str(number)) for number in itertools.count())
        self._running, self._servers, self._pids = ExitStack(), {}, []

    @functools.cached_property
    def folder(self):
        return folder_of(self.options.model)

    def gguf(self, kind, folder=None):
        from loaders.repack.convert import repack
        from tests.benchmarks.speed.synthetic import write_synthetic

        source, is_synthetic = folder or self.folder, self.options.synthetic and not folder
        path = self._kept / f"{'synthetic-3B' if is_synthetic else source.name}-{kind}.gguf"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            if is_synthetic:
                write_synthetic(partial, self.gguf(kind, source))
            else:
                bits = "4bit" if kind == Q4_0 else None
                repack(Repack(str(source), str(partial), not bits, bits), lambda *_: None)
            partial.replace(path)
        return path

    def new_folder(self):
        (folder := next(self._folders)).mkdir()
        return folder

    def ours(self, kind, speculation="auto"):
        flags = "--ctx-size", self.sizes.context, "--speculation", speculation
        return self._shared((kind, speculation), lambda: self.loadstone(self.gguf(kind), *flags))

    def peer(self, kind):
        settings = self.program, self.gguf(kind), self.threads, self.sizes.context
        return self._shared(kind, lambda: self._keep(Peer(*settings)))

    def loadstone(self, model, *flags, data=None):
        data = data or self.new_folder()
        return self._keep(Loadstone(model, *flags, data=data, threads=self.threads))

    def apart(self, make, *arguments):
        held = self._running.enter_context(Apart(make, *arguments))
        self._pids.append(held.pid)
        return held

    def warm_up(self, server):
        for streams in (4, 1):
            ask_together(server.url, self.prompts.stories(streams), 3)
        return server

    def stop(self):
        """Ends every server, and so forgets what their caches held."""
        self._running.close()
        self._servers, self._pids = {}, []

    def effort(self, seconds):
        return Effort(seconds * self.sizes.patience, self.options.rounds)

    def in_turns(self, sides, new_task, seconds):
        return in_turns(sides, new_task, self.effort(seconds), self.settle)

    def settle(self):
        """Waits until no side uses the processor, so that none is timed beside another's work."""
        processes = [each for pid in self._pids if psutil.pid_exists(pid) for each in family(pid)]
        deadline = time.monotonic() + MOST_SETTLING
        while time.monotonic() < deadline:
            before = _cpu_seconds(processes)
            time.sleep(STILL_SECONDS)
            if _cpu_seconds(processes) - before <= STILL_SECONDS * STILL_SHARE:
                return
        raise Unfair(f"An idle server was still at work after {MOST_SETTLING} s.")

    def limit(self, model, place, *, streams=1, depth=0):
        """Tokens a second, if a step only read the weights once, and each stream's f16 cache."""
        facts = inspect_model("", model).facts
        if facts.weights.experts or not self.bandwidths[place]:
            return None
        weights = facts.weights.dense + (facts.weights.output or facts.weights.embedding)
        layers = facts.shape.layers
        cache = sum(2 * (x.keys + x.values) * min(depth, x.window or depth) for x in layers)
        return streams * self.bandwidths[place] / (weights + streams * cache)

    def _shared(self, key, start):
        if key not in self._servers:
            self._servers[key] = self.warm_up(start())
        return self._servers[key]

    def _keep(self, server):
        self._running.enter_context(server)
        self._pids.append(server.process.pid)
        return server


def folder_of(model):
    return Path(model).resolve() if os.path.isdir(model) else real_model(model)


def _cpu_seconds(processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total

"""The two servers. Each knows its address, its process, and where it put the model."""

import re
import subprocess
import sys
import tempfile
from contextlib import suppress

import httpx2
import psutil

from tests.benchmarks.speed.client import Unfair
from tests.support.llama_server import free_port
from tests.support.product import Server, wait_until

CPU, GPU, BOTH = "the CPU", "the GPU", "the CPU and the GPU"
# The wheel has no command line. With no flags, the program has four slots that share one cache.
WHEEL = """
import sys, xllamacpp
settings = xllamacpp.CommonParams()
settings.model.path, settings.hostnames = sys.argv[1], ["127.0.0.1"]
settings.port, threads, settings.n_ctx = map(int, sys.argv[2:])
settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = threads
settings.n_parallel, settings.kv_unified = 4, True
server = xllamacpp.Server(settings)
sys.stdin.read()
"""
ABOUT_WHEEL = """
import xllamacpp
print(f"version: xllamacpp {xllamacpp.__version__}")
print("system_info:", xllamacpp.get_system_info())
for each in xllamacpp.get_device_info():
    if each["type"].name.endswith("GPU"):
        print(f"  {each['name']}: {each['description']} (0 MiB, 0 MiB free)")
"""


class Loadstone(Server):
    def __init__(self, model, *flags, data, threads):
        super().__init__("--model", model, *flags, data=data, threads=threads)
        self.data = data
        (loaded,) = self.http.get("/manage/models").json()["loaded"]
        self.plan, self.warnings = loaded["plan"], loaded["warnings"]
        on_gpu = any(each["name"] != "CPU" for each in self.plan["devices"])
        self.place = CPU if not on_gpu else BOTH if self.plan["cpu_layers"] else GPU

    def post(self, route, **body):
        return self.http.post(route, json=body).raise_for_status().json()


class PeerProgram:
    """A llama-server, or else the one in the xllamacpp wheel, and what it says of its build."""

    def __init__(self, path):
        self._path = path
        if path:
            # It names its instructions just before it opens a model.
            failing = ["--verbose", "--model", ".", "--host", "127.0.0.1", "--port", free_port()]
            calls = [[path, "--version"], [path, "--list-devices"], [path, *failing]]
        else:
            calls = [[sys.executable, "-c", ABOUT_WHEEL]]
        said = "".join(map(_output, calls))
        self.version = "".join(re.findall(r"^version: (.*)", said, re.MULTILINE)[:1])
        self.system_info = "".join(re.findall(r"system_info:(.*)", said)[:1])
        has_gpu = re.search(r"^  (?!BLAS)\w+: .*\(\d+ MiB, \d+ MiB free\)", said, re.MULTILINE)
        self.place = GPU if has_gpu else CPU

    def command(self, gguf, port, threads, context):
        if not self._path:
            return [sys.executable, "-c", WHEEL, *map(str, (gguf, port, threads, context))]
        flags = {"--model": gguf, "--host": "127.0.0.1", "--port": port, "--threads": threads}
        # Left to itself it would keep layers on the CPU when our models have taken the room.
        flags |= {"--ctx-size": context} | ({"--gpu-layers": 999} if self.place == GPU else {})
        return [self._path, *(str(part) for pair in flags.items() for part in pair)]


class Peer:
    def __init__(self, program, gguf, threads, context):
        port = free_port()
        self.url, self.place = f"http://127.0.0.1:{port}", program.place
        self._command = program.command(gguf, port, threads, context)

    def __enter__(self):
        with tempfile.TemporaryFile() as log, httpx2.Client(trust_env=False) as http:
            pipes = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(self._command, **pipes)
            wait_until(lambda: self.process.poll() is not None or self._is_up(http), 1800)
            if self.process.poll() is not None:
                log.seek(0)
                raise Unfair(f"llama-server stopped: {log.read()[-1000:].decode(errors='replace')}")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def _is_up(self, http):
        with suppress(httpx2.TransportError):
            return http.get(f"{self.url}/health").is_success


def family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def instructions(system_info):
    """What llama.cpp says that it was built with."""
    return " ".join(re.findall(r"(\w+) = 1\b", system_info.partition(":")[2])) or "it does not say"


def _output(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([*map(str, command)], **pipes, timeout=120).stdout.decode(
        errors="replace"
    )

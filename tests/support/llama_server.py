"""A real llama-server on loopback: the one in the xllamacpp wheel."""

import socket
import subprocess
import sys
from contextlib import suppress

import httpx2

from tests.support.product import wait_until

PROGRAM = """
import sys, xllamacpp
gguf, port, threads, slots, context, key, embeds, template = sys.argv[1:]
settings = xllamacpp.CommonParams()
settings.model.path = gguf
settings.hostnames, settings.port = ["127.0.0.1"], int(port)
settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = int(threads)
settings.n_ctx, settings.n_parallel = int(context) * int(slots), int(slots)
settings.api_keys, settings.embedding = [key] if key else [], bool(embeds)
if embeds:
    settings.pooling_type = xllamacpp.llama_pooling_type.LLAMA_POOLING_TYPE_MEAN
settings.chat_template = open(template, encoding="utf-8").read() if template else ""
server = xllamacpp.Server(settings)
sys.stdin.read()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def llama_server_command(
    gguf, port, *, threads=1, slots=2, context=512, key="", embeds=False, template=""
):
    """It serves until its input ends. `context` is each slot's."""
    values = gguf, port, threads, slots, context, key, "yes" if embeds else "", template
    return [sys.executable, "-c", PROGRAM, *map(str, values)]


class LlamaServer:
    """`kill` and `start` may follow each other: it comes back at the same address."""

    def __init__(self, gguf, **options):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._command = llama_server_command(gguf, port, **options)
        headers = {"Connection": "close"}  # it hangs up after a stream, unannounced
        if key := options.get("key"):
            headers["Authorization"] = f"Bearer {key}"
        self.http = httpx2.Client(base_url=self.url, headers=headers, timeout=600, trust_env=False)

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self._command, stdin=subprocess.PIPE, **quiet)
        wait_until(self._is_up)

    def kill(self):
        self.process.kill()
        self.process.communicate()

    @property
    def busy_slots(self):
        return sum(slot["is_processing"] for slot in self.http.get("/slots").json())

    def _is_up(self):
        assert self.process.poll() is None, "llama-server did not start"
        with suppress(httpx2.TransportError):
            return self.http.get("/health").status_code == 200

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.http.close()
        if self.process.poll() is None:
            self.kill()

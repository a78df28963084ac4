"""The sandbox's process: a line of JSON in, a line of JSON out. It ends if it takes too long."""

import faulthandler
import json
import signal
import sys
import threading
from importlib import import_module

from loaders import lending
from loaders.sandbox.process import ANSWER

STACK_BYTES = 2**20  # of each thread; a worker has at least twice as much


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches us too
    threading.stack_size(STACK_BYTES)
    lending.borrow()
    import_module("loaders.sandbox.jinja")  # while the model loads
    for line in sys.stdin.buffer:
        seconds, mebibytes, module, arguments = json.loads(line)
        run = import_module(module).run
        _limit(mebibytes << 20)
        faulthandler.dump_traceback_later(seconds, exit=True)  # works even inside one long call
        try:
            answer = json.dumps(["result", run(*arguments)])
        except MemoryError:
            answer = '["memory"]'
        faulthandler.cancel_dump_traceback_later()
        print(f"\n{ANSWER}{answer}", flush=True)


def _limit(memory: int) -> None:
    if sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (memory if most < 0 else min(memory, most), most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

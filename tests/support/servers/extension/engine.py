"""llama-server, with a child that ignores a request to stop. A test sets its mishaps."""

import os
import subprocess
import sys
import threading

STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"


def serve(arguments):
    gguf, port, key, context = arguments
    subprocess.Popen([sys.executable, "-S", "-c", STUBBORN])
    print(f"its key is {key}\n\x1b[1mreading shards:  40% done\x1b[0m", end="\r", flush=True)
    exec(os.environ.get("SERVED_MISHAP", ""))
    sys.path.append(os.environ["SERVED_PACKAGES"])
    import xllamacpp

    settings = xllamacpp.CommonParams()
    settings.model.path, settings.api_keys = gguf, [key]
    settings.hostnames, settings.port = ["127.0.0.1"], int(port)
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = 1
    settings.n_ctx, settings.n_parallel = 2 * int(context), 2
    _running = xllamacpp.Server(settings)
    threading.Event().wait()

"""Sets Loadstone against its peers on this machine, through HTTP, and prints one Markdown table.

The sides take turns at the same new prompts, in alternating order, with the same model file,
threads, context and samplers. A ratio is the median of the rounds' ratios. Nobody has run
this on a GPU yet.
"""

import argparse
import importlib.metadata
import shutil
import signal
import sys
import tempfile
import time

from modules.planning.probe import count_cores, probe_hardware
from tests.benchmarks.speed import (
    chats,
    generating,
    interrupting,
    machine,
    memory,
    overhead,
    serving,
    sizes,
    speculating,
    starting,
)
from tests.benchmarks.speed.apart import Apart
from tests.benchmarks.speed.client import Unfair
from tests.benchmarks.speed.rig import Rig
from tests.benchmarks.speed.servers import CPU, GPU, instructions
from tests.benchmarks.speed.table import heading
from tests.support.product import SMALL

# Those with short prompts come first, since they share their servers.
WORKLOADS = {
    "one-stream": serving.one_stream,
    "four-streams": serving.four_streams,
    "speculation": speculating.speculation,
    "editing": speculating.editing,
    "draft": speculating.draft,
    "overhead": overhead.overhead,
    "busy-core": serving.busy_core,
    "depth": serving.depth,
    "prompt": serving.cold_prompt,
    "memory": memory.memory,
    "folder": generating.folder,
    "transformers": generating.loader,
    "chats": chats.warm_chats,
    "overflow": chats.overflow,
    "pause": interrupting.pause,
    "stop": interrupting.stop,
    "start": starting.start,
    "commands": starting.commands,
}
SYNTHETIC = ["one-stream", "four-streams", "speculation", "prompt", "memory"]
NEED_TRAINED_WEIGHTS = ["editing", "draft", "folder", "transformers"]


def parse(arguments):
    parser = argparse.ArgumentParser("python tests/run.py --bench speed", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    add("--rounds", type=_count, help="unset, as many as fit in about half a minute a row")
    add("--threads", type=_count, default=count_cores())
    add("--model", default=SMALL.replace("135", "360"), help="a bfloat16 folder, or its hub id")
    add("--draft", default=SMALL, help="a smaller one with the same vocabulary")
    add("--synthetic", action="store_true", help="3B random weights, with the model's tokenizer")
    add("--llama-server", type=_program, metavar="PATH", help="unset, the xllamacpp wheel's")
    add("--keep", metavar="FOLDER", help="keep the GGUF files here, for the next run")
    add("--toy", action="store_true", help="only see that it runs; the figures mean nothing")
    options = parser.parse_args(arguments)
    if options.synthetic and (needy := set(options.only or ()) & set(NEED_TRAINED_WEIGHTS)):
        parser.error(f"{' and '.join(sorted(needy))} cannot be measured on random weights")
    return options


def _count(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("it must be a whole number, and at least 1")
    return int(text)


def _program(text):
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"there is no program {text}")
    return path


def survey(rig):
    """Measures the bandwidth, and gives the lines above the table."""
    hardware, size = probe_hardware(), rig.sizes.bandwidth_bytes
    with Apart(machine.Probe) as probe:
        version, system_info = probe.llama_cpp()
        rig.bandwidths[CPU] = probe.cpu_bandwidth(rig.threads, size)
        rig.bandwidths[GPU] = probe.gpu_bandwidth(size) if hardware.gpus else None
    rig.instructions = instructions(system_info)
    rates = (f"{rate / 1e9:.1f} GB/s on {place}" for place, rate in rig.bandwidths.items() if rate)
    model = "3B random weights" if rig.options.synthetic else rig.folder.name
    peer, gradio = rig.program, importlib.metadata.version("gradio")
    return (
        f"- Model: {model}. Threads: {rig.threads}. Context: {rig.sizes.context:,}.\n"
        f"- Machine: {machine.describe(hardware)}. Memory is read at {' and '.join(rates)}.\n"
        f"- Loadstone: llama-cpp-python {version} ({rig.instructions}), Gradio {gradio}.\n"
        f"- llama-server: {peer.version} ({instructions(peer.system_info)}), on {peer.place}.\n"
    )


def run(rig, names):
    """A workload that cannot be measured fairly is left out, and the others go on."""
    print(survey(rig), heading(), sep="\n", flush=True)
    notes, faults = [], []
    for name in names:
        began = time.monotonic()
        try:
            for row in WORKLOADS[name](rig):
                print(row, flush=True)
                notes += [f"- {row.workload}: {row.note}"] * bool(row.note)
        except Exception as error:
            faults.append(f"- **{name} was not finished.** {error}")
            if not isinstance(error, Unfair):
                sys.excepthook(type(error), error, error.__traceback__)
            rig.stop()
        print(f"({name} took {time.monotonic() - began:.0f} s)", file=sys.stderr)
    print("", *notes, *faults, sep="\n")
    return 1 if faults else 0


def main(arguments=None):
    options = parse(arguments)
    chosen = options.only or (SYNTHETIC if options.synthetic else WORKLOADS)
    size = sizes.TOY if options.toy else sizes.LARGE if options.synthetic else sizes.USUAL
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        rig = Rig(options, size, scratch)
        try:
            return run(rig, [name for name in WORKLOADS if name in chosen])
        finally:
            rig.stop()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped
    sys.exit(main())

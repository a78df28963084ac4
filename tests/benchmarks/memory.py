"""Compares each plan's estimate with its worker's peak resident memory, on a full context."""

import argparse
import itertools
import re
import tempfile
from pathlib import Path

from loaders.protocol import Generate, Message, Render
from loaders.sampling import Sampling
from modules.services import Services
from tests.support.processes import workers
from tests.support.product import SMALL, real_model

REPLY = 8


def estimate_and_peak(folder, options):
    """In MiB. The worker's whole life counts, the repack and the self-check included."""
    with tempfile.TemporaryDirectory() as data:
        services = Services(Path(data))
        try:
            loaded = services.manager.load(services.library.at(folder), options)
            overhead = loaded.backend.render(Render(Generate((Message("user", ""),)))).prompt_tokens
            text = " word" * (loaded.plan.ctx_size - overhead - REPLY)
            endless = Sampling(temperature=0, frequency_penalty=-100)
            *_, done = loaded.backend.generate(Generate((Message("user", text),), endless))
            assert done.prompt_tokens + done.completion_tokens >= loaded.plan.ctx_size - REPLY
            (worker,) = workers()
            peak = re.search(
                r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text(encoding="utf-8")
            )
            return loaded.plan.placement.ram.total, int(peak[1]) // 1024
        finally:
            services.manager.unload()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=[SMALL, SMALL.replace("135", "360")])
    parser.add_argument("--loaders", nargs="+", default=["llama.cpp", "transformers"])
    parser.add_argument("--contexts", nargs="+", type=int, default=[2048, 8192])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cache-type")
    parser.add_argument("--dtype")
    flags = parser.parse_args()
    print("| Model | Loader | Context | Estimate, MiB | Peak, MiB | Ratio |")
    print("|---" * 6 + "|")
    for repo, loader, context in itertools.product(flags.models, flags.loaders, flags.contexts):
        options = {name: getattr(flags, name) for name in ("threads", "cache_type", "dtype")}
        options |= {"loader": loader, "ctx_size": context}
        estimate, peak = estimate_and_peak(real_model(repo), options)
        cells = (repo.partition("/")[2], loader, context, estimate, peak, f"{estimate / peak:.2f}")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

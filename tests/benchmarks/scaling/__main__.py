"""How the cost of each reader grows, from a usual input to one ten times as large.

    python tests/run.py --bench scaling [AREA...]

An area is a file beside this one, with `CASES`: {name: (usual size, prepare)}. `prepare(size,
folder)` makes the input, and returns a function that reads it.
"""

import gc
import importlib
import pkgutil
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

ROUNDS = 3
LEAST_SECONDS = 0.1  # of one round, so that the clock's grain does not count
MOST_GROWTH = 20


def cost(prepare, size):
    """The best CPU seconds of a few rounds, and the peak of Python's heap."""
    with tempfile.TemporaryDirectory() as folder:
        read = prepare(size, Path(folder))
        read()  # imports and caches are paid for once
        gc.collect()
        gc.freeze()  # as the app does, or a sweep of every import would count against one size
        seconds = min(_round(read) for _ in range(ROUNDS))
        tracemalloc.start()
        read()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return seconds, peak


def _round(read):
    began, count = time.process_time(), 0
    while (spent := time.process_time() - began) < LEAST_SECONDS:
        read()
        count += 1
    return spent / count


def main(wanted):
    areas = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)])]
    steep = []
    print("| Input | Usual size | Time at 10x | Memory at 10x |\n|---|--:|--:|--:|")
    for area in wanted or (name for name in areas if name != "__main__"):
        for name, (size, prepare) in importlib.import_module(f".{area}", __package__).CASES.items():
            usual, large = cost(prepare, size), cost(prepare, 10 * size)
            growth = [after / before for before, after in zip(usual, large, strict=True)]
            print(f"| {name} | {size:,} | {growth[0]:.1f}x | {growth[1]:.1f}x |", flush=True)
            if max(growth) > MOST_GROWTH:
                steep.append(name)
    return f"These grow faster than their input: {'; '.join(steep)}" if steep else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""The most RAM that each side has held so far, mapped weights included."""

import re
from pathlib import Path

import psutil

from tests.benchmarks.speed.rig import Q4_0
from tests.benchmarks.speed.servers import family
from tests.benchmarks.speed.serving import PEER
from tests.benchmarks.speed.table import Row

MIB = "{:,.0f} MiB"


def memory(rig):
    ours, peer = rig.ours(Q4_0), rig.peer(Q4_0)
    mine, theirs = ([*map(_peak_mib, family(each.process.pid))] for each in (ours, peer))
    places = ours.place, peer.place
    yield Row(
        f"Peak RAM of app and worker, {Q4_0}", [sum(mine)], MIB, PEER, [sum(theirs)], places=places
    )
    estimate, note = [ours.plan["ram_mib"]], " ".join(ours.warnings)
    yield Row("Peak RAM of the worker", [max(mine)], MIB, "our estimate", estimate, note=note)


def _peak_mib(process):
    """macOS keeps no peak, so there it is what is held now."""
    if psutil.LINUX:
        status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
    held = process.memory_info()
    return getattr(held, "peak_wset", held.rss) / 2**20

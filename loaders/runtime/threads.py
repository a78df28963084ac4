"""Changes how many threads a loaded model computes with, so that two can share the cores."""

import sys

from loaders.runtime.engine import Engine


def use_threads(engine: Engine, count: int) -> None:
    """An engine with threads of its own has a `use_threads` method. The others use torch's."""
    if own := getattr(engine, "use_threads", None):
        own(count)
    elif torch := sys.modules.get("torch"):
        torch.set_num_threads(count)

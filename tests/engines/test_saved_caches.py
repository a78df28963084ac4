"""A cache that another llama.cpp context restores from disk gives the logits of the first."""

import numpy as np
import pytest

from loaders.protocol import KeepCaches, WriteCaches
from loaders.runtime.engine import Run
from loaders.runtime.slots import Slots
from tests.support.engines import open_engine, repacked
from tests.support.tiny import tiny_model

PROMPT = [(7 * place) % 200 + 2 for place in range(300)]
SLIDING = {"sliding_window": 16, "head_dim": 64, "query_pre_attn_scalar": 64}


class NoHooks:
    pinned = 0

    def choose_eviction(self, _):
        return None


def read(slots, tokens, owner):
    """Returns how many tokens were cached, and the last one's logits."""
    slot = slots.take(tokens, NoHooks(), len(tokens) - 1, owner)
    cached = len(slot.tokens)
    while unread := tokens[len(slot.tokens) :]:
        (logits,) = slots.forward([Run(slot.index, unread[:64], 1)], NoHooks())
    slots.release(slot)
    return cached, logits[0]


@pytest.mark.parametrize(
    ("kind", "config", "cached"),
    [("llama", {}, 299), ("gemma2", SLIDING, 256)],
    ids=["plain", "sliding"],
)
def test_logits_are_the_same_from_ram_and_from_disk(tmp_path, kind, config, cached):
    path = repacked(tiny_model(tmp_path / "tiny", kind, **config), tmp_path)

    def start():
        slots = Slots(open_engine("llama.cpp", path))
        slots.tend(KeepCaches(2**30, 512, 2**30, str(tmp_path / "prefixes"), "key"))
        return slots

    slots = start()
    _, cold = read(slots, PROMPT, "chat")
    _, other = read(slots, [*reversed(PROMPT[:-1]), PROMPT[-1]], "other")
    from_ram = read(slots, PROMPT, "chat")
    slots.tend(WriteCaches(("chat",), is_last=True))
    read(slots := start(), PROMPT[100:200], "")  # so that it lands in other cells
    from_disk = read(slots, PROMPT, "chat")
    assert (from_ram[0], from_disk[0]) == (cached, cached)
    for _, logits in (from_ram, from_disk):
        assert np.abs(logits - cold).max() < 0.05 * np.abs(other - cold).max()

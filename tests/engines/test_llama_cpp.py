"""What the llama.cpp engine does beyond the contract, on each kind of cache."""

import itertools
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from loaders.protocol import KeepCaches
from loaders.runtime.engine import Run
from loaders.runtime.slots import Slots
from tests.support import ggufs
from tests.support.engines import open_engine, repacked

KINDS = [ggufs.plain, ggufs.windowed, ggufs.recurrent, ggufs.hybrid]
NO_FLASH = {"settings": {"flash_attention": "off"}}
SETUPS = {"f16": {}, "q8": {"cache_type": "q8"}, "no-flash": NO_FLASH, "split": {"threads": 2}}
TOKENS, OTHERS = np.random.default_rng(0).integers(3, 256, (2, 700)).tolist()


def opened(make, folder, **options):
    return open_engine("llama.cpp", make(folder), 2048, **options)


def read(engine, slot, tokens):
    """The last token's logits."""
    for at in range(0, len(tokens), 100):
        (rows,) = engine.forward([Run(slot, tokens[at : at + 100], 1)])
    return rows


def are_alike(rows, expected):
    return np.abs(rows - expected).max() < 0.02 * expected.std()


@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
@pytest.mark.parametrize("make", KINDS)
def test_a_saved_slot_goes_on_in_another_engine_and_slot(make, setup, tmp_path):
    first, second = (opened(make, tmp_path, **setup) for _ in range(2))
    read(first, 1, OTHERS[:9])
    read(first, 0, TOKENS[:690])
    saved = memoryview(bytes(first.save(0)))  # read-only, as from a file
    expected = read(first, 0, TOKENS[690:692])
    read(second, 1, OTHERS[:9])
    read(second, 3, OTHERS[:50])
    assert not are_alike(read(second, 3, TOKENS[690:692]), expected)
    assert second.restore(3, saved, 690)
    assert are_alike(read(second, 3, TOKENS[690:692]), expected)
    assert are_alike(read(second, 1, OTHERS[9:11]), read(first, 1, OTHERS[9:11]))


@pytest.mark.parametrize("make", KINDS)
def test_a_restored_slot_rewinds_only_as_far_as_is_right(make, tmp_path):
    engine = opened(make, tmp_path)
    expected = read(engine, 0, TOKENS[:91])
    read(engine, 0, TOKENS[91:100])
    assert engine.restore(1, engine.save(0), 100)
    kept = engine.rewind(1, 90)
    assert kept == 90 or not engine.info.can_rewind
    assert are_alike(read(engine, 1, TOKENS[kept:91]), expected)


@pytest.mark.parametrize("make", KINDS)
def test_a_copy_that_does_not_suit_is_refused_and_empties_only_its_slot(make, tmp_path):
    engine = opened(make, tmp_path)
    foreign = opened(ggufs.windowed if make is ggufs.plain else ggufs.plain, tmp_path)
    fresh = read(engine, 0, TOKENS[:40])
    read(foreign, 0, TOKENS[:40])
    saved, expected = engine.save(0), read(engine, 0, TOKENS[40:42])
    read(engine, 1, TOKENS[:40])
    cut, junk = saved[: len(saved) // 2], memoryview(bytes(len(saved)))
    for data, length in (saved, 41), (cut, 40), (junk, 40), (saved[:0], 40), (foreign.save(0), 40):
        assert not engine.restore(0, data, length)
        assert are_alike(read(engine, 0, TOKENS[:40]), fresh)
    assert are_alike(read(engine, 1, TOKENS[40:42]), expected)


def test_without_flash_attention_a_slot_in_many_pieces_is_not_copied(tmp_path):
    engine = opened(ggufs.plain, tmp_path, **NO_FLASH)
    for token in TOKENS[:100]:  # alone, with a wrong guess each time
        engine.forward([Run(2, [token, token], 0)])
        engine.rewind(2, engine.rewind(2, len(TOKENS)) - 1)
    saved = engine.save(2)
    assert saved
    for token in TOKENS[:100]:
        engine.forward([Run(0, [token], 0), Run(1, [token], 0)])
    assert engine.save(0) is None
    engine.rewind(0, 0)
    assert not engine.restore(0, saved, 100)
    read(engine, 0, TOKENS[:100])  # into the gaps
    assert engine.save(0) is None
    engine.rewind(1, 0)
    assert engine.restore(0, saved, 100)
    assert engine.save(0)


@pytest.mark.parametrize("patience", [0, 15, 30])
def test_a_forward_that_gives_up_changes_no_slot(patience, tmp_path):
    engine, asked = opened(ggufs.plain, tmp_path), itertools.count()
    expected = read(engine, 2, TOKENS[:60]), read(engine, 3, OTHERS[:5])
    read(engine, 0, TOKENS[:30])
    unwanted = [Run(0, OTHERS[:50], 1), Run(1, TOKENS[:7], 1)]
    assert engine.forward_unless(unwanted, lambda: next(asked) >= patience) is None
    rows = engine.forward_unless([Run(0, TOKENS[30:60], 1)], lambda: False)
    rows += engine.forward([Run(1, OTHERS[:5], 1)])
    assert all(map(are_alike, rows, expected))


@pytest.mark.parametrize("make", KINDS[1:])
def test_a_cache_that_cannot_rewind_never_gives_up(make, tmp_path):
    engine = opened(make, tmp_path)
    (rows,) = engine.forward_unless([Run(0, TOKENS[:30], 1)], lambda: True)
    assert are_alike(rows, read(engine, 1, TOKENS[:30]))


@pytest.mark.parametrize(
    ("options", "minds"),
    [
        ({"threads": 2}, True),
        ({}, False),
        (NO_FLASH, True),
        ({"threads": 2, "deterministic": True}, False),
    ],
)
def test_it_minds_idle_slots_where_llama_cpp_keeps_no_lists(options, minds, tmp_path, capsys):
    assert opened(ggufs.plain, tmp_path, **options).info.minds_idle_slots == minds
    assert ("K/V rows enabled" in capsys.readouterr().err) != minds


@pytest.mark.parametrize(("ram_bytes", "idle_tokens"), [(2**24, 0), (1, 200)])
def test_an_idle_slot_leaves_for_ram_if_there_is_room(ram_bytes, idle_tokens, tmp_path):
    engine, hooks = opened(ggufs.plain, tmp_path, **NO_FLASH), SimpleNamespace(pinned=0)
    slots = Slots(engine)
    slots.tend(KeepCaches(ram_bytes, most_tokens=2048))
    both = [(slots.take(tokens[:200], hooks, 199), tokens) for tokens in (TOKENS, OTHERS)]
    for slot, tokens in both:
        slots.forward([Run(slot.index, tokens[:200], 0)], hooks)
        slots.release(slot)
    for _, tokens in reversed(both):
        slot = slots.take(tokens[:201], hooks, 200)
        assert slot.tokens == tokens[:200]
        assert sum(len(each.tokens) for each, _ in both if each is not slot) == idle_tokens
        (rows,) = slots.forward([Run(slot.index, tokens[200:201], 1)], hooks)
        assert are_alike(rows, read(opened(ggufs.plain, tmp_path), 0, tokens[:201]))
        slots.rewind(slot, 200)
        slots.release(slot)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("quantise", "is_mapped"), [("4bit", False), (None, True)])
def test_weights_that_are_rearranged_do_not_stay_mapped_too(
    tiny_llama, tmp_path, quantise, is_mapped
):
    path = repacked(tiny_llama, tmp_path, exact=False, quantise=quantise)
    assert np.isfinite(read(open_engine("llama.cpp", path), 0, TOKENS[:9])).all()
    assert (str(path) in Path("/proc/self/maps").read_text(encoding="utf-8")) == is_mapped

"""What every engine must do. A new engine adds a file to `cases/`."""

import importlib
import pkgutil

import numpy as np
import pytest

from loaders.engines.transformers.batched import BatchedEngine
from loaders.registry import find_loaders
from loaders.runtime.engine import Interruptible, Run, Saving
from tests.engines import cases
from tests.support.engines import open_engine
from tests.support.scripted import Bench
from tests.support.tiny import TEXTS

CASES = {
    name: case
    for module in pkgutil.iter_modules(cases.__path__)
    for name, case in importlib.import_module(f"{cases.__name__}.{module.name}").CASES.items()
}
STORY = (
    "The lighthouse keeper climbed the stairs each evening, lit the lamp, and wrote the weather "
    "in a small blue book. One night in March the lamp would not light, and a ship was due."
)


@pytest.fixture(
    scope="module", params=[pytest.param(c, id=name, marks=c.marks) for name, c in CASES.items()]
)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def loaded(case, tmp_path_factory):
    return open_engine(case.loader, case.make(tmp_path_factory.mktemp("contract")), **case.load)


@pytest.fixture
def engine(loaded):
    for slot in range(loaded.info.slots):
        assert loaded.rewind(slot, 0) == 0
    return loaded


@pytest.fixture
def tokens(engine):
    return engine.encode(STORY)[:36]


def having(engine, capability):
    if not isinstance(engine, capability):
        pytest.skip(f"it is not {capability.__name__}")
    return engine


@pytest.fixture
def saved(engine, tokens):
    """The first 20 tokens, read beside another slot's."""
    having(engine, Saving).forward([Run(1, tokens[::-1], 0), Run(0, tokens[:20], 0)])
    return engine.save(0) or pytest.skip("this model's cache cannot be copied")


def fresh(engine, tokens):
    slot = engine.info.slots - 1
    engine.rewind(slot, 0)
    return engine.forward([Run(slot, tokens, len(tokens))])[0]


def assert_alike(engine, rows, expected):
    """Kernels differ with the shape of a batch, so 16-bit maths agrees only closely."""
    assert rows.shape == expected.shape
    assert rows.dtype == np.float32
    tolerance = 0.15 if engine.info.can_batch and not isinstance(engine, BatchedEngine) else 0.02
    error = np.abs(rows - expected).mean(axis=1).max() / expected.std(axis=1).mean()
    assert error < tolerance


def test_every_loader_has_a_case():
    in_workers = {spec.id for spec in find_loaders() if spec.engine and not spec.server}
    assert {case.loader for case in CASES.values()} == in_workers


def test_one_wrong_token_in_the_cache_would_be_noticed(engine, tokens):
    wrong = [*tokens[:20], tokens[0], *tokens[21:]]
    with pytest.raises(AssertionError):
        assert_alike(engine, fresh(engine, wrong)[21:], fresh(engine, tokens)[21:])


@pytest.mark.parametrize("size", [1, 5, 20])
def test_chunks_match_a_fresh_run(engine, tokens, size):
    chunks = [tokens[start : start + size] for start in range(0, len(tokens), size)]
    rows = [engine.forward([Run(0, chunk, len(chunk))])[0] for chunk in chunks]
    assert_alike(engine, np.concatenate(rows), fresh(engine, tokens))


def test_a_batch_matches_fresh_runs(engine, tokens):
    if engine.info.slots < 3:
        pytest.skip("it serves one reply at a time")
    other = tokens[::-1]
    _, none = engine.forward([Run(0, tokens[:20], 1), Run(2, other[:7], 0)])
    rows = engine.forward([Run(2, other[7:], 3), Run(1, tokens[:9], 1), Run(0, tokens[20:21], 1)])
    assert len(none) == 0
    assert_alike(engine, rows[0], fresh(engine, other)[-3:])
    assert_alike(engine, rows[1], fresh(engine, tokens)[8:9])
    assert_alike(engine, rows[2], fresh(engine, tokens)[20:21])


@pytest.mark.parametrize("length", [0, 4, 23, 30, 99])
def test_a_rewound_slot_matches_a_fresh_run(engine, tokens, length, case):
    others = range(1, min(2, engine.info.slots))
    engine.forward([Run(0, tokens[:30], 0), *(Run(slot, tokens[:10], 0) for slot in others)])
    kept, wanted = engine.rewind(0, length), min(length, 30)
    assert engine.info.can_rewind == case.can_rewind
    assert kept == wanted if engine.info.can_rewind or length >= 30 else kept <= wanted
    changed = tokens[:wanted] + tokens[:6]
    runs = [Run(0, changed[kept:], 6), *(Run(slot, tokens[10:12], 2) for slot in others)]
    rows, *neighbours = engine.forward(runs)
    assert_alike(engine, rows, fresh(engine, changed)[-6:])
    for neighbour in neighbours:
        assert_alike(engine, neighbour, fresh(engine, tokens)[10:12])


def test_a_saved_slot_continues_in_another(engine, tokens, saved):
    (expected,) = engine.forward([Run(0, tokens[20:], 16)])
    engine.rewind(0, 0)
    engine.forward([Run(0, tokens[5:], 0)])  # over what was saved, which is a copy
    assert engine.restore(1, saved.toreadonly(), 20)
    assert_alike(engine, engine.forward([Run(1, tokens[20:], 16)])[0], expected)
    assert engine.restore(0, memoryview(bytes(saved)), 20)
    kept = engine.rewind(0, 12)
    assert kept == 12 or not engine.info.can_rewind
    assert_alike(engine, engine.forward([Run(0, tokens[kept:], 16)])[0], expected)


@pytest.mark.parametrize("fault", ["cut short", "empty", "zeros", "another length"])
def test_a_failed_restore_empties_the_slot(engine, tokens, saved, fault):
    data = {"cut short": saved[:-9], "empty": b"", "zeros": bytes(len(saved))}.get(fault, saved)
    assert not engine.restore(1, memoryview(data), 19 if fault == "another length" else 20)
    assert engine.rewind(1, 99) == 0
    assert_alike(engine, engine.forward([Run(1, tokens[:4], 4)])[0], fresh(engine, tokens[:4]))


def test_a_forward_that_gives_up_changes_no_slot(engine, tokens):
    having(engine, Interruptible).forward([Run(0, tokens[:10], 0)])
    answers = iter([False])  # so that it stops when some of the work is done
    rows = engine.forward_unless(
        [Run(0, tokens[:20:-1], 1), Run(1, tokens[3:9], 1)], lambda: next(answers, True)
    )
    if rows is not None:
        assert not engine.info.can_rewind  # such a cache could not be put back
        return
    assert (engine.rewind(0, 99), engine.rewind(1, 99)) == (10, 0)
    rows = engine.forward_unless([Run(0, tokens[10:14], 4), Run(1, tokens[:10], 10)], lambda: False)
    assert_alike(engine, np.concatenate(rows[::-1]), fresh(engine, tokens[:14]))


def test_one_slot_can_fill_the_context(engine, tokens):
    size = engine.info.context
    (rows,) = engine.forward([Run(engine.info.slots // 2, (tokens * size)[:size], 1)])
    assert np.isfinite(rows).all()


def test_logits_belong_to_the_caller(engine, tokens):
    (rows,) = engine.forward([Run(0, tokens[:4], 1)])
    before = rows.copy()
    engine.forward([Run(0, tokens[4:8], 1)])
    assert rows.flags.writeable
    assert np.array_equal(rows, before)


def test_tokens_spell_their_text(engine):
    for text in TEXTS:
        assert b"".join(map(engine.token_bytes, engine.encode(text))) == text.encode()


def test_a_control_token_can_be_plain_text(engine):
    vocabulary = engine.info.vocabulary
    token = vocabulary.control_tokens[vocabulary.eos_token]
    assert token in vocabulary.end_tokens
    assert engine.encode(vocabulary.eos_token) == [token]
    assert token not in engine.encode(vocabulary.eos_token, controls=False)


@pytest.mark.known_fault("temperature 0 raises")
def test_temperature_0_gives_the_same_reply_cold_and_warm_whatever_the_seed(engine):
    bench, question = Bench(engine), "What is the capital of France?"
    cold, warm = (bench.ask(question, temperature=0, seed=n, max_tokens=8) for n in range(2))
    assert cold.text
    assert warm.text == cold.text
    assert bool(warm.end.cached_tokens) == engine.info.can_rewind


def test_a_prompts_odds_are_those_of_a_fresh_run_whatever_is_cached(engine, tokens):
    rows = fresh(engine, tokens)[:-1].astype(float)
    expected = rows[range(len(rows)), tokens[1:]] - np.logaddexp.reduce(rows, axis=1)
    engine.rewind(engine.info.slots - 1, 0)
    bench = Bench(engine)
    bench.ask(tokens=tuple(tokens[:20]), max_tokens=0)
    _, first, *odds, _ = bench.ask(tokens=tuple(tokens), max_tokens=0, prompt_odds=True).events
    assert [each.token for each in (first, *odds)] == tokens
    assert np.abs([each.logprob for each in odds] - expected).mean() < 0.1 * expected.std()

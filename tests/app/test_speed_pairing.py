"""The arithmetic and the fairness checks of the speed benchmark."""

import itertools
from types import SimpleNamespace

import pytest

from tests.benchmarks.speed import pairing
from tests.benchmarks.speed.client import Answer, Unfair, checked_cold, whole_rate
from tests.benchmarks.speed.pairing import Effort, Spread, in_turns
from tests.benchmarks.speed.prompts import copied_share
from tests.benchmarks.speed.servers import CPU, GPU, instructions
from tests.benchmarks.speed.table import COLUMNS, MORE, RATE, SECONDS, Row, Target


def cells(row):
    return dict(zip(COLUMNS, (each.strip() for each in str(row).split("|")[1:-1]), strict=True))


def test_sides_share_each_task_and_take_turns_to_go_first():
    calls = []
    sides = [lambda task, name=name: calls.append(f"{name}{task}") or name * task for name in "ab"]
    results = in_turns(sides, itertools.count(1).__next__, Effort(0, 3), lambda: calls.append("."))
    assert "".join(calls) == ".a1.b1.b2.a2.a3.b3"
    assert results == [["a", "aa", "aaa"], ["b", "bb", "bbb"]]


@pytest.mark.parametrize(("seconds", "rounds"), [(0, 2), (11, 2), (12, 4), (35, 10)])
def test_an_even_number_of_rounds_fits_in_the_time(monkeypatch, seconds, rounds):
    done = []
    monkeypatch.setattr(pairing, "time", SimpleNamespace(monotonic=lambda: 3 * len(done)))
    for number in Effort(seconds):
        done += [number]
    assert done == list(range(rounds))


def test_a_ratio_is_the_median_of_the_rounds_and_not_of_the_sides():
    row = Row("w", [10, 24, 33], RATE, "p", [20, 20, 30], Target("at least", 1.15), limit=50)
    assert list(cells(row).values())[2:] == [
        *("24.0 tok/s", "20.0 tok/s", "1.10x (0.50x to 1.20x)", "3"),
        *("at least 1.15x", "**missed**, within the noise", "48%, peer 40%"),
    ]


@pytest.mark.parametrize(("ours", "result"), [(10.4, "met"), (10.6, "**missed**")])
def test_overhead_is_what_is_added(ours, result):
    row = Row("w", [ours], SECONDS, "p", [10], Target("under", 0.05), MORE)
    assert cells(row)["Result"] == result


def test_a_figure_with_no_peer_is_judged_at_its_worst():
    row = Row("w", [0.1, 0.2, 1.5], SECONDS, target=Target("at most", 1))
    assert cells(row)["Loadstone"] == "0.20 s, at worst 1.50 s"
    assert cells(row)["Result"] == "**missed**"


def test_a_gpu_against_a_cpu_has_no_ratio_and_no_verdict():
    row = cells(Row("w", [90], RATE, "p", [9], Target("at least", 1), places=(GPU, CPU)))
    assert row["Ratio (range)"] == "None: ours ran on the GPU, the peer on the CPU"
    assert not row["Result"]


@pytest.mark.parametrize(
    ("count", "ranks"), [(5, None), (6, (1, 6)), (20, (6, 15)), (100, (40, 61))]
)
def test_the_interval_of_a_median_is_that_of_the_published_tables(count, ranks):
    assert Spread(tuple(range(count, 0, -1))).interval == ranks


def test_rates_count_tokens_and_not_events():
    first, second = Answer("", 0, [1, 3], 4, tokens=9), Answer("", 1, [2, 4], 5, tokens=6)
    assert (first.writing_rate, whole_rate([first, second])) == (4, 3)


def test_a_cold_prompt_that_was_cached_is_refused():
    assert checked_cold("answer", 4, 1100) == "answer"
    for cached, prompt in (500, 1100), (29, 30):
        with pytest.raises(Unfair, match=f"{cached} of"):
            checked_cold("answer", cached, prompt)


def test_copying_is_counted_from_the_prompt_and_from_the_reply_itself():
    prompt = [{"content": "a b c d e"}]
    assert copied_share(prompt, "b c d e w x y z") == 0.5
    assert copied_share(prompt, "w x y z w x y z") == 0.5
    assert copied_share(prompt, "a b c x") == 0


def test_instructions_are_those_that_the_build_has():
    said = "n_threads = 1 (n_threads_batch = 1) / 2 | CPU : AVX2 = 1 | AVX512 = 0 | FMA = 1 | "
    assert instructions(said) == "AVX2 FMA"

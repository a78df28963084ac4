"""The speed benchmark, at a size where its figures mean nothing."""

import re
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest

from loaders.runtime.engine import Run
from loaders.runtime.selfcheck import check_engine
from tests.benchmarks.speed.__main__ import WORKLOADS, main
from tests.benchmarks.speed.table import COLUMNS
from tests.support.engines import open_engine

TOY = ["--toy", "--rounds", "2", "--threads", "1"]


def table(capsys, *arguments):
    with ThreadPoolExecutor() as other:  # a thread can have one Playwright, and this one may have
        status = other.submit(main, [*TOY, *map(str, arguments)]).result()
    printed = capsys.readouterr().out
    assert status == 0, printed
    lines = [line.split("|")[1:-1] for line in printed.splitlines() if line.startswith("| ")]
    return printed, [dict(zip(COLUMNS, map(str.strip, line), strict=True)) for line in lines[1:]]


def test_it_sets_two_real_servers_against_each_other(tiny_llama, tmp_path, capsys):
    flags = "--model", tiny_llama, "--keep", tmp_path, "--only", "depth"
    printed, rows = table(capsys, *flags)
    assert re.search(r"Memory is read at \d+\.\d GB/s", printed)
    assert "it does not say" not in printed
    assert [(row["Peer"], row["Rounds"]) for row in rows] == [("llama-server", "2")] * 2
    assert all(re.fullmatch(r"[\d.]+x \(.+ to .+\)", row["Ratio (range)"]) for row in rows)
    assert all(re.fullmatch(r"\d+%, peer \d+%", row["Of the bandwidth limit"]) for row in rows)
    assert [path.name for path in tmp_path.iterdir()] == ["tiny-llama-Q4_0.gguf"]


@pytest.mark.long
def test_every_workload_runs(small_model, capsys):
    _, rows = table(capsys, "--model", small_model)
    assert len(rows) > len(WORKLOADS)


@pytest.mark.long
def test_random_weights_are_finite_and_do_not_loop(small_model, tmp_path, capsys):
    table(capsys, "--synthetic", "--model", small_model, "--keep", tmp_path, "--only", "memory")
    path = tmp_path / "synthetic-3B-Q4_0.gguf"
    assert 2.9e9 < sum(tensor.n_elements for tensor in gguf.GGUFReader(path).tensors) < 3.3e9
    engine, tokens = open_engine("llama.cpp", path), [500]
    assert check_engine(engine) == "random"
    for _ in range(48):
        tokens.append(int(np.argmax(engine.forward([Run(0, tokens[-1:], 1)])[0])))
    assert len(set(tokens)) > 44

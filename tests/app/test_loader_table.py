"""The loader table: its figures from real workers, its exports, and what it recommends."""

import csv
import io
import json
import math
import shutil
from dataclasses import replace

import psutil
import pytest
import torch
import transformers
from markdown_it import MarkdownIt
from starlette.testclient import TestClient

from loaders.errors import LoadstoneError
from loaders.protocol import Generate
from loaders.sampling import Sampling
from modules.api.routes import create_api
from modules.evaluation.perplexity import Text, perplexity
from modules.evaluation.runner import Task
from modules.evaluation.table import export, gauges, measure
from modules.evaluation.table.measure import Measurement
from modules.evaluation.table.recommendation import choose
from modules.evaluation.table.table import Row, Table
from modules.planning.probe import probe_hardware
from modules.services import Services
from tests.support.models import machine
from tests.support.processes import workers
from tests.support.product import wait_until
from tests.support.tiny import edit_json, tiny_model, tiny_tokenizer

SHORT = Text.of("short", Text.default().content[:300].encode())
QUICK = {"threads": 1, "ctx_size": 64, "loader": "llama.cpp"}


def measurement(services, path, **options):
    model = services.library.at(path)
    return Measurement(services.manager, services.tables, model, QUICK | options, SHORT)


def directly(folder, text, window, start=()):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens, total, count = tokenizer.encode(text, add_special_tokens=False), 0, 0
    parts = torch.tensor(tokens).split(window - len(start))
    for part in (each for each in parts if len(each) > 1):
        ids = torch.cat([torch.tensor(start, dtype=torch.long), part])[None]
        labels = ids.clone()
        labels[0, : len(start) + 1] = -100
        with torch.no_grad():
            total += model(ids, labels=labels).loss.item() * (len(part) - 1)
        count += len(part) - 1
    return math.exp(total / count), count


@pytest.mark.long
@pytest.mark.parametrize("loader", ["transformers", "llama.cpp"])
def test_perplexity_agrees_with_transformers(services, small_model, loader):
    text, options = Text.default(), {"loader": loader, "threads": 1, "ctx_size": 512}
    with services.manager.private(services.library.at(small_model), options) as loaded:
        ours = perplexity(loaded, text, lambda _: None)
    expected, count = directly(small_model, text.content, 512)
    assert ours.tokens == count > 512
    # llama.cpp's own arithmetic differs, which is what its row is there to show.
    assert ours.value == pytest.approx(expected, rel=0.002 if loader == "llama.cpp" else 0.001)


def test_each_window_opens_with_the_bos_and_ids_that_only_pad_count(services, tmp_path):
    padded = tiny_tokenizer("spm").get_vocab_size() + 32
    folder = tiny_model(tmp_path / "spm", style="spm", vocab_size=padded)
    with services.manager.private(services.library.at(folder), QUICK) as loaded:
        ours = perplexity(loaded, SHORT, lambda _: None)
    expected, count = directly(folder, SHORT.content, 64, start=(0,))
    assert (ours.tokens, ours.value) == (count, pytest.approx(expected, rel=0.001))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_text_is_the_same_however_it_was_saved(encoding):
    assert Text.of("t", "A café.\r\nTwo.\r\n".encode(encoding)).content == "A café.\nTwo."


@pytest.mark.parametrize(("data", "cause"), [(b" \n", "empty"), (b"PK\3\4\x14\0\0\0x", "plain")])
def test_what_is_no_text_is_refused(data, cause):
    with pytest.raises(LoadstoneError, match=cause):
        Text.of("t", data)


@pytest.fixture(scope="module")
def measured(tiny_llama, tmp_path_factory):
    """Its times are set by hand, so that the 8-bit cache leads on any machine."""
    services = Services(tmp_path_factory.mktemp("data"))
    folder = shutil.copytree(tiny_llama, services.data / "models/tiny")
    real = measurement(services, folder).run(Task())
    times = zip(real.rows, (9, 5), strict=True)
    rows = [replace(row, generation_seconds=s, perplexity=7, disturbed="") for row, s in times]
    services.tables.save(replace(real, rows=rows))
    return services, services.library.at(folder), real


def test_a_table_has_every_figure_and_says_where_the_context_was_short(measured):
    _, _, table = measured
    assert [(row.loader, row.cache_type) for row in table.rows] == [
        ("llama.cpp", "f16"),
        ("llama.cpp", "q8"),
    ]
    for row in table.rows:
        assert (row.prompt_tokens, row.generated_tokens, row.memory_kind) == (48, 16, "RAM")
        assert 20 < row.memory_mib < 400
        assert min(row.load_seconds, row.prompt_seconds, row.generation_seconds) > 0
        assert "context is 64 tokens, so it read 48 and generated 16" in row.notes[-1]
        assert row.making["plan"]["cache_type"] == row.cache_type
        assert row.disturbed != gauges.OTHER_REPLIES
    assert table.rows[0].perplexity != table.rows[1].perplexity
    assert workers() == []


def test_a_measurement_counts_only_while_all_is_the_same_and_changes_nothing_itself(
    measured, monkeypatch
):
    services, model, _ = measured
    here = probe_hardware()

    def advise(hardware=here):
        advice = services.advisor.advise(model, {"ctx_size": 64}, hardware)
        return advice.ranking.plans[0].cache_type, services.recommender.recommend(advice)

    loads, found = advise()
    assert (loads, found.plan.cache_type, found.is_new) == ("f16", "q8", True)
    assert "7.000 for llama.cpp in f16" in found.reason
    assert advise(replace(here, cpu_cores=here.cpu_cores + 2))[1] is None
    assert advise(replace(here, cpu_features=("other",)))[1] is None
    with monkeypatch.context() as patch:
        patch.setattr("modules.environments.environment.Environment.versions", lambda _: {})
        assert advise()[1] is None

    with pytest.raises(LoadstoneError, match="no longer"):
        services.accept_recommended(model, {"ctx_size": 64}, "another plan")
    api = TestClient(create_api(services, lambda: True))
    asked = {"model": model.name, "options": {"ctx_size": 64}}
    assert api.post("/manage/plan", json=asked).json()["recommended"]["cache_type"] == "q8"
    assert api.post("/manage/plan/accept", json=asked).status_code == 204
    loads, found = advise()
    assert (loads, found.is_new) == ("q8", False)

    edit_json(model.path / "config.json", rms_norm_eps=1e-4)
    loads, found = advise()
    assert loads == "q8"
    assert "Measured" not in found.reason


@pytest.mark.parametrize(
    ("others", "chosen"),
    [
        ([(5, 10.05)], 1),
        ([(5, 10.2)], 0),  # faster, but worse
        ([(9.2, 10)], 0),  # within noise
        ([(20, 9)], 1),  # the model's own is the worse
        ([(5.2, 10), (5, 10), (1, 11)], 1),
    ],
)
def test_the_fastest_of_equal_quality_is_chosen(others, chosen):
    figures = enumerate([(10, 10), *others])
    rows = [Row(str(n), "f16", generation_seconds=s, perplexity=p) for n, (s, p) in figures]
    assert choose(rows, rows[0])[0] is rows[chosen]


def test_a_plan_that_dies_gets_its_cause_and_the_rest_go_on(services, folder):
    def kill_the_first(progress):
        if "1 of 2" in progress.stage and progress.detail == "Scoring the text":
            for worker in workers():
                worker.kill()

    work = replace(measurement(services, folder), is_timed=False)
    first, second = work.run(Task(show=kill_the_first)).rows
    assert "stopped unexpectedly" in first.problem
    assert (first.perplexity, second.problem, second.memory_mib) == (None, "", None)
    assert second.perplexity > 1


def test_cancelling_ends_even_a_worker_that_is_stuck_and_keeps_the_rows_so_far(services, folder):
    work = replace(measurement(services, folder), is_timed=False)

    def freeze_the_second(progress):
        if "2 of 2" in progress.stage and progress.detail == "Scoring the text":
            workers()[0].suspend()

    def run(task):
        task.show = freeze_the_second
        work.run(task)

    task = services.runner.start("table", "It", run)
    wait_until(lambda: "2 of 2" in task.progress.stage and "Scoring" in task.progress.detail)
    with pytest.raises(LoadstoneError, match="under way"):
        services.runner.start("compare", "Another", print)
    services.runner.cancel()
    assert task.ended.wait(60)
    (table,) = services.tables.tables()
    assert (task.problem, workers(), len(table.rows), table.is_complete) == ("", [], 1, False)


def test_a_timing_beside_a_reply_says_so(services, folder, monkeypatch):
    monkeypatch.setattr(measure, "PATIENCE_SECONDS", 0)
    backend = services.manager.load(services.library.at(folder), QUICK).backend
    psutil.Process(backend.pid).suspend()
    backend.generate(Generate((), Sampling(), text="Never answered"))
    (row,) = measurement(services, folder, cache_type="f16").run(Task()).rows
    assert row.disturbed == gauges.OTHER_REPLIES


def test_vram_is_the_most_that_the_plans_gpus_lost(services, folder):
    here = machine("RTX 3090", "RTX 3070")
    facts = services.library.at(folder).facts
    plan = services.advisor.rank_elsewhere(facts, here, {"loader": "llama.cpp"}).plans[0]
    taken = iter([100, 900])

    def probe():
        mib = next(taken, 300)
        return replace(here, gpus=tuple(replace(g, free_mib=g.vram_mib - mib) for g in here.gpus))

    with gauges.Gauges(plan, probe, lambda: False) as watched:
        wait_until(lambda: watched.vram_mib)
        watched.finish()
    assert watched.vram_mib == 800


@pytest.mark.parametrize("name", ["=1+1", "@a", "a|b\n# c", "<img src=x> [a](b) *c* _d_ `e` &lt;"])
def test_a_name_stays_text_in_each_export(name):
    rows = [Row(name, "f16", perplexity=2.5, scored_tokens=9, problem=name)]
    table, flat = Table(name, "", name, "0" * 64, {}, rows), name.replace("\n", " ")
    (record,) = csv.DictReader(io.StringIO(export.as_csv([table])))
    assert record["model"] == ("'" if name[0] in "=@" else "") + flat
    assert record["perplexity"] == "2.5"
    blocks = MarkdownIt("commonmark").enable("table").parse(export.as_markdown(table))
    parts = [part for block in blocks for part in block.children or ()]
    assert {part.type for part in parts} == {"text", "strong_open", "strong_close"}
    assert sum(flat in part.content for part in parts) == 4
    assert json.loads(export.as_json(table))["model"] == name

"""The loader table from the page, and from the commands."""

import csv
import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.support.page import button, open_tab
from tests.support.product import loadstone, wait_until
from tests.support.stage import staged


def test_measuring_exporting_and_accepting_on_the_page(page, tiny_llama, tmp_path):
    # Only llama.cpp takes this setting, which spares the test two slow starts of Transformers.
    with staged(tmp_path, tiny_llama, ctx_size=64, cpu_experts=0) as stage:
        services = stage.services
        page.goto(stage.url)
        open_tab(page, "Benchmarks")
        form, latest = page.locator("#table-form"), page.get_by_label("The latest table")
        text = {"name": "<b>.txt", "mimeType": "text/plain", "buffer": "A café.".encode("utf-16")}
        form.get_by_label("Use your own text").set_input_files(text)
        expect(form).to_contain_text("measured on <b>.txt")
        button(form, "Measure").click()
        expect(latest.locator("svg text")).to_have_count(2)
        with page.expect_download() as download:
            button(latest, "Export as CSV").click()
        rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
        assert [(row["cache_type"], row["text"]) for row in rows] == [
            ("f16", "<b>.txt"),
            ("q8", "<b>.txt"),
        ]

        (table,) = services.tables.tables()
        times = zip(table.rows, (9, 5), strict=True)
        rows = [replace(row, generation_seconds=s, perplexity=7, disturbed="") for row, s in times]
        services.tables.save(replace(table, rows=rows, id="later"))
        expect(page.locator("#tables .earlier")).to_have_count(1)
        expect(button(latest, "Accept this plan")).to_be_visible()
        open_tab(page, "Models")
        advice = page.locator("#settings").get_by_role("group", name="Recommended")
        assert services.manager.own.plan.cache_type == "f16"
        button(advice, "Accept this plan").click()
        expect(page.locator("#current")).to_contain_text("64 tokens in q8")
        open_tab(page, "Benchmarks")
        expect(latest).to_contain_text("It has this plan")
        wait_until(lambda: not services.runner.running)


def test_the_command_measures_and_remembers_and_plan_accepts(tiny_llama, tmp_path):
    def printed(*arguments):
        result = loadstone(*arguments, "--json", data=tmp_path)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    (text := tmp_path / "mine.txt").write_text("One day a little girl went to the shop.")
    narrowed = "--loader", "llama.cpp", "--cache-8bit", "--threads", 1
    table = printed("bench", tiny_llama, "--only", "perplexity", "--text", text, *narrowed)
    (row,) = table["rows"]
    assert (row["cache_type"], row["prompt_seconds"], table["text"]) == ("q8", None, "mine.txt")
    assert row["perplexity"] > 1
    assert printed("bench", tiny_llama, "--history") == {"tables": [table]}
    printed("plan", tiny_llama, "--accept", *narrowed)
    planned = printed("plan", tiny_llama)
    assert (planned["plans"][0]["cache_type"], planned["recommended"]["cache_type"]) == (
        "q8",
        "f16",
    )


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [(["--rate", 2], 2, "--rate goes with --serving"), (["--text", "absent"], 1, "cannot be read")],
)
def test_a_wrong_call_names_its_cause(tmp_path, flags, status, cause):
    result = loadstone("bench", "any", *flags, data=tmp_path)
    assert (result.returncode, cause in result.stderr) == (status, True)

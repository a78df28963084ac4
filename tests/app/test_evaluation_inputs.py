"""Damaged and outsized input to `batch`, `compare` and `bench`."""

import csv
import io
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loaders.registry import find_loaders
from modules.cli.generation import read_text
from modules.evaluation.batch.columns import Columns
from modules.evaluation.batch.job import open_job
from modules.evaluation.batch.output import Output
from modules.evaluation.batch.settings import changes
from modules.evaluation.cells import csv_cell, markdown_cell
from modules.evaluation.compare.prompts import Prompts
from modules.evaluation.compare.sides import read_settings
from modules.evaluation.load_test import client, workload
from modules.evaluation.load_test.figures import Outcome, figures
from modules.progress import TerminalProgress
from tests.support.damage import (
    damaged_bytes,
    damaged_documents,
    read_or_refused,
    refusal_under_cap,
)
from tests.support.product import COMMAND

TURNS = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
ROWS = [{"id": 1, "prompt": "Café"}, {"id": "b", "messages": TURNS}]
RECORD = {"id": 1, "text": "Hello", "row": 1, "input_hash": "0" * 16}
SETTINGS = {"plan": {"deterministic": False, "threads": 1}, "seed": 0}
SHEET = f'A title\r\nid;prompt;messages\r\n1;"Two\n""lines""";\r\n2;;{TURNS}\r\n'
CHAT = {"conversations": [{"from": who, "value": "word " * 9} for who in ("human", "gpt")]}
CHUNK = {
    "choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 3, "completion_tokens": 2},
}
SPECS = find_loaders()


def jsonl(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def saved(*documents):
    sound = (jsonl([each]) for each in documents)
    return damaged_bytes(*sound) | damaged_documents(*documents).map(lambda each: jsonl([each]))


TABLES = (
    damaged_bytes(SHEET.encode(), SHEET.encode("utf-16"), b"sep=,\nprompt\nHi", jsonl(ROWS))
    | saved(ROWS, *ROWS)
    | st.text('promt id,;"\n\t[{=se').map(str.encode)
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs")


def records_of(folder, rows, done=b"", template=None):
    (folder / "in.csv").write_bytes(rows)
    (folder / "out.jsonl").write_bytes(done)
    Output(folder / "out.jsonl").begin(SETTINGS)
    quiet = TerminalProgress()
    with open_job(folder / "in.csv", folder / "out.jsonl", Columns(template), quiet) as job:
        job.index.outdated(5)
        return [row.record(seed=row.seed(0), turns=len(row.messages)) for row in job.index.to_do()]


@pytest.mark.parser
@given(TABLES, st.sampled_from([None, "{{prompt}} {{id}}"]))
def test_any_table_gives_rows_with_ids_of_their_own(folder, content, template):
    records = read_or_refused(records_of, folder, content, template=template) or []
    assert len({str(each["id"]) for each in records}) == len(records)
    json.dumps(records, allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parser
@given(saved(RECORD))
@example(jsonl([RECORD | {"id": "\ud800"}]))
@example(jsonl([RECORD | {"input_hash": "\ud800"}]))
def test_any_output_is_resumed_or_left_as_it_is(folder, done):
    read_or_refused(records_of, folder, jsonl(ROWS), done)
    assert (folder / "out.jsonl").read_bytes() == done


@pytest.mark.parser
@given(saved({"format": 1, "settings": SETTINGS}))
def test_any_job_file_is_compared_or_refused(folder, content):
    (folder / "out.jsonl.job.json").write_bytes(content)
    if (before := read_or_refused(Output(folder / "out.jsonl").settings)) is not None:
        forbidden, _ = changes(before, SETTINGS)
        assert all(map(str, forbidden))
        assert forbidden or before["seed"] == 0


@pytest.mark.parser
@given(TABLES, st.sampled_from(["a.txt", "a.csv", "a.json"]))
def test_any_file_gives_prompts_that_can_be_sent(content, name):
    if prompts := read_or_refused(Prompts.of, name, content):
        assert all(turn.content.encode() is not None for c in prompts.conversations for turn in c)


@pytest.mark.parser
@given(damaged_bytes(b"cache_type=q8", b"--gpu-split: 1,2", b"threads=2"))
def test_any_setting_of_a_side_is_read_or_refused(pair):
    options = read_or_refused(read_settings, [pair.decode(errors="surrogateescape")], SPECS)
    assert len(options or ()) <= 1


@pytest.mark.parser
@given(saved(CHAT, [CHAT, CHAT]))
def test_any_sharegpt_file_gives_questions_or_a_refusal(folder, content):
    (path := folder / "chats.json").write_bytes(content)
    questions = read_or_refused(workload.sharegpt, path, 2, None, 0)
    assert questions is None or [bool(each.text.encode()) for each in questions] == [True, True]


@pytest.mark.parser
@given(saved(CHUNK))
@example(jsonl([CHUNK | {"usage": {"prompt_tokens": 10**400}}]))
@example(b"[" * 100_000)
def test_any_event_of_a_measured_server_is_counted_or_fails_its_request(event):
    outcome = Outcome([0.1], ["Hello"])
    try:
        client._note(outcome, event.decode(errors="replace"), 0.2)
    except client._Refused as refusal:
        outcome = replace(outcome, problem=str(refusal))
    counted = figures([outcome], 1.0)
    assert counted["completed"] + counted["failed"] == 1
    assert min(counted["total_input_tokens"], counted["total_output_tokens"]) >= 0


@pytest.mark.parser
@given(damaged_bytes(b"http://127.0.0.1:8000/v1/completions", b"https://[::1]/v1"))
def test_any_address_of_a_measured_server_is_read_or_refused(address):
    endpoint = read_or_refused(client.Endpoint.at, address.decode(errors="surrogateescape"), "")
    assert endpoint is None or endpoint.base.startswith(("http://", "https://"))


@given(st.text("=+-@\t\r\n \0\u00a0\u200b'\",;a|"))
def test_no_cell_of_an_exported_sheet_is_a_formula(text):
    csv.writer(file := io.StringIO()).writerow([csv_cell(text), "next"])
    ((cell, _),) = csv.reader(io.StringIO(file.getvalue()))
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))


@given(st.lists(st.sampled_from([*"*_`[]()<>|&~!\\ a", "http://a.test", "amp;"])).map("".join))
def test_no_cell_of_an_exported_table_is_markup(text):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(f"|a {markdown_cell(text)} |\n|-|")
    ((shown,),) = (each.children for each in tokens if each.type == "inline")
    assert shown.content == " ".join(f"a {text}".split())


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, "a\\x1b[2J"), (False, "a\x1b[2J")])
@pytest.mark.skipif(sys.platform == "win32", reason="no file can have such a name")
def test_a_terminal_shows_control_codes_and_a_pipe_gets_them(tmp_path, is_terminal, shown):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/a\x1b[2J.gguf").write_text("damaged")
    ours, theirs = os.openpty() if is_terminal else os.pipe()
    subprocess.run([*COMMAND, "list", "--data-dir", tmp_path], stdout=theirs, check=True)
    printed = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert printed.startswith(shown)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_prompt_or_template_is_the_same_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "my prompt.txt").write_bytes("Café “a”\r\nb".encode(encoding))
    assert read_text(path, "prompt") == "Café “a”\nb"


TABLE = """
    from pathlib import Path
    from modules.evaluation.batch.columns import Columns
    from modules.evaluation.batch.tables import read_table
    for _ in read_table(Path(sys.argv[1]), Columns()): pass
"""
TEXT = """
    from pathlib import Path
    from modules.evaluation.perplexity import Text
    Text.at(Path(sys.argv[1]))
"""


@pytest.mark.parametrize(
    ("code", "start", "cause"),
    [
        (TABLE, "prompt\n", "line 2 has more than 16,777,216 characters"),
        (TABLE, "id,prompt\n" + 'a","b\n' * 200_000, "too many of its quotes"),
        (TEXT, "Words", "larger than 32 MiB"),
    ],
    ids=["a line", "quotes", "a text"],
)
def test_past_a_limit_the_refusal_is_quick(tmp_path, code, start, cause):
    with (path := tmp_path / "in.csv").open("wb") as file:
        file.write(start.encode())
        file.truncate(2**32 if len(start) < 100 else None)
    assert cause in refusal_under_cap(code, path, cpu_seconds=10)
    path.unlink()

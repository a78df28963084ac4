"""Reading a job's rows from JSONL and CSV."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from modules.evaluation.batch.columns import Columns
from modules.evaluation.batch.index import temporary_index
from modules.evaluation.batch.rows import Row
from modules.evaluation.batch.tables import read_table

TEXTS = ["Café, or “tea”?", 'Say "hi"; then\tstop', "Two\n\nlines"]
CLEAN = [(str(number), text) for number, text in enumerate(TEXTS, 1)]
OBJECTS = [{"id": id_, "prompt": text} for id_, text in CLEAN]


def sheet(rows=CLEAN, header=("id", "prompt"), delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows([header, *rows])
    return text.getvalue()


def read_rows(folder, content, name="in.csv", template=None):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    columns = Columns(template)
    with temporary_index() as index:
        for number, entry in enumerate(read_table(path, columns), 1):
            index.add_row(Row.read(number, entry, columns))
        return list(index.to_do())


@pytest.fixture
def read(tmp_path):
    """Each row's id, and its last text or its problem."""
    return lambda *arguments, **options: [
        (row.id, row.problem or row.turns[-1][1])
        for row in read_rows(tmp_path, *arguments, **options)
    ]


SHEETS = {
    "clean": sheet(),
    "semicolons": sheet(delimiter=";"),
    "tabs": sheet(delimiter="\t"),
    "BOM": sheet().encode("utf-8-sig"),
    "UTF-16": sheet(delimiter="\t").encode("utf-16"),
    "UTF-16 with no BOM": sheet().encode("utf-16-be"),
    "Windows-1252": sheet(delimiter=";").encode("cp1252"),
    "old Mac": sheet().replace("\r\n", "\r"),
    "sep=": "sep=;\r\n" + sheet(delimiter=";"),
    "blank rows": "\n,\n" + sheet([CLEAN[0], (), ("", ""), (" ",), *CLEAN[1:], ("", "")]),
    "a title": 'Questions, for "March";\n;\n' + sheet(delimiter=";"),
    "a title that is a column's name": "Messages,\n\n" + sheet(),
    "such a title, and empty cells": "Prompt;;\n;;\n" + sheet(delimiter=";"),
    "such a title, and a second": "Messages\nOf March\n" + sheet(),
    "a column's name in a title": "Questions, prompt, March\n" + sheet(delimiter=";"),
    "Ctrl+Z": sheet() + "\x1a",
    "JSONL": "\n".join(map(json.dumps, OBJECTS)),
    "a JSON list": json.dumps(OBJECTS),
    "an indented JSON list": json.dumps(OBJECTS, indent=2).encode("utf-16"),
    "another header": sheet(header=(" ID", "Prompt ")),
    "all quoted": sheet(quoting=csv.QUOTE_ALL),
    "empty columns": sheet([("", *row, "") for row in CLEAN], ("", "id", "prompt", "")),
    "a wrapped title": sheet([("", *row) for row in CLEAN], ("My\nnotes", "id", "prompt")),
    "joined files": sheet(CLEAN[:1]) + "\ufeff" + sheet(CLEAN[1:]),
    "spaces": "id, prompt\n" + "".join(f"{n}, {sheet([], [text])}" for n, text in CLEAN),
}


@pytest.mark.parametrize("content", SHEETS.values(), ids=SHEETS)
def test_a_sheet_gives_the_rows_of_a_clean_one(read, content):
    assert read(content) == CLEAN


@pytest.mark.parametrize("delimiter", ",;\t")
def test_one_column_may_hold_any_delimiter(read, delimiter):
    texts = [*TEXTS, "A poem, prompt, please", "x" * 300_000]
    rows = read(sheet([[text] for text in texts], ["Prompt"], delimiter))
    assert rows == [(f"row-{number}", text) for number, text in enumerate(texts, 1)]


@given(st.lists(st.text('ab,;\t|"\n é').filter(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_is_read_back(tmp_path_factory, texts, delimiter):
    content = sheet(enumerate(texts), delimiter=delimiter)
    rows = read_rows(tmp_path_factory.getbasetemp(), content)
    assert [row.turns[0][1] for row in rows] == texts


def test_a_stray_quote_or_comma_spoils_only_its_own_row(read):
    rows = dict(read('id,prompt\na,"Open\nb,Fine\nc,"Also, fine"\nd,One, two\ne\nf,"Open\ng,Last'))
    assert [rows.pop(name) for name in "bcg"] == ["Fine", "Also, fine", "Last"]
    assert [problem[:27] for problem in rows.values()] == [
        "Line 2: Its quotes do not p",
        "Line 5: It has more cells t",
        "Line 6: It has no text in '",
        "Line 7: Its quotes do not p",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["in.jsonl", "in.txt"])
def test_jsonl_is_read_however_it_is_saved(read, name, encoding):
    lines = (json.dumps({"ID": id_, "Prompt": text}, ensure_ascii=False) for id_, text in CLEAN)
    assert read(("\r\n" + "\r\n\r\n".join(lines)).encode(encoding), name) == CLEAN


def test_a_byte_that_is_not_utf8_changes_no_other_line(read):
    content = "prompt\n日本\n".encode() + "Café\n".encode("cp1252")
    assert [text for _, text in read(content)] == ["日本", "Café"]


def test_messages_come_as_a_list_or_as_its_text(tmp_path):
    parts = [{"type": "text", "text": "Hi \ud83e"}]
    messages = [{"role": "developer", "content": "Be brief"}, {"role": "User", "content": parts}]
    files = {
        "in.jsonl": json.dumps({"prompt": None, "messages": messages}),
        "in.csv": sheet([[json.dumps(messages)]], ["messages"]),
        "pandas.csv": sheet([[repr(messages)]], ["messages"]),
    }
    for name, content in files.items():
        (row,) = read_rows(tmp_path, content, name)
        assert row.turns == [["system", "Be brief"], ["user", "Hi \ufffd"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "Hi', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('"Hi"', "not a JSON object"),
        ('{"text": "Hi"}', "no column 'prompt' or 'messages'"),
        ('{"prompt": " "}', "no text in"),
        ('{"id": [1], "prompt": "Hi"}', "id must be text or a number"),
        ('{"id": NaN, "prompt": "Hi"}', "id must be text or a number"),
        ('{"messages": "Hi"}', "must be a JSON list"),
        ('{"messages": [{"role": "cat", "content": "Hi"}]}', "message 1 needs the role"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "only text"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_says_why(read, line, cause):
    good, (id_, problem) = read(f'{{"id": 2, "prompt": "Hi"}}\n\n{line}\n', "in.jsonl")
    assert (good, id_) == ((2, "Hi"), "row-2")
    assert problem.startswith("Line 3: ")
    assert cause in problem


def test_a_list_as_the_first_row_spoils_only_itself(read):
    rows = read('[{"role": "user"}]\n{"prompt": "Hi"}', "in.jsonl")
    assert rows == [("row-1", "Line 1: It is not a JSON object."), ("row-2", "Hi")]


def test_tsv_may_leave_its_quotes_bare(read):
    assert read('id\tprompt\n1\t"Hi," he said\n') == [("1", '"Hi," he said')]


@pytest.mark.parametrize("content", ["a,b\nx,", "a,b\nx", '{"a": "x", "b": null}'])
def test_an_empty_cell_is_empty_however_it_is_saved(read, content):
    assert read(content, template="{{a}}({{b}})") == [("row-1", "x()")]


def test_an_id_gives_one_seed_however_it_is_saved():
    assert len({Row(1, id_, []).seed(0) for id_ in (7, "7", "7.0")}) == 1


def test_no_two_rows_get_one_id(read):
    ids = [7, "7", "row-4", None, 8.0]
    rows = read("\n".join(json.dumps({"id": id_, "prompt": "Hi"}) for id_ in ids), "in.jsonl")
    repeated = "row-2", "Its id '7' is already that of row 1."
    assert rows == [(7, "Hi"), repeated, ("row-4", "Hi"), ("row-4+", "Hi"), (8, "Hi")]


def test_a_template_is_filled_once_and_cells_stay_text(read):
    template = 'Rate {{ review text }} ({{Stars}}) as {"a": {"b": 1}}'
    cell = r"{{stars}} {% if %} \1 {0}"
    expected = [("row-1", "Rate " + cell + ' (5) as {"a": {"b": 1}}')]
    assert read(sheet([[cell, 5]], ["Review_Text", "stars"]), template=template) == expected
    assert read(json.dumps({"review text": cell, "stars": 5}), "in.jsonl", template) == expected


@pytest.mark.parametrize(
    ("content", "name", "template", "cause"),
    [
        ("A title\nid;text\n1;Hi", "in.csv", None, "no column 'prompt' .* has 'id' and 'text'"),
        ("id,text\n1,Hi", "in.csv", "{{text}} {{txet}}", "no column 'txet'"),
        ("id,text\n1,Hi", "in.csv", "{text}", "names no column"),
        ("prompt,prompt\nHi,Ho", "in.csv", None, "2 columns called 'prompt'"),
        ('[\n{"prompt": "Hi"},\n{oops}]', "in.json", None, "not valid JSON at line 3"),
        (b"PK\x03\x04\x14\0", "in.xlsx", None, "Save it as CSV"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(read, content, name, template, cause):
    with pytest.raises(LoadstoneError, match=cause):
        read(content, name, template)

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from modules.files import decode_text
from modules.parsing import parse_document
from tests.support.damage import damaged_bytes, read_or_refused, refusal_under_cap

DOCUMENT = {"name": "Zoé", "top_p": 0.9, "stop": ["a", None], "more": {"on": True}}
TAGGED = b"""a: &a {b: 1:30, c: 2020-01-02 03:04:05+06:00, d: !!binary aGk=, e: 0x1f, f: 1:2.5}
g: {<<: *a, h: !!set {i}, j: !!omap [k: 1], ? [l] : !!float 1, m: !!bool yes, n: !!int 1}"""


@pytest.mark.parser
@given(damaged_bytes(json.dumps(DOCUMENT).encode("utf-16"), yaml.dump(DOCUMENT).encode(), TAGGED))
def test_a_damaged_document_is_read_or_refused(data):
    repr(read_or_refused(parse_document, data))


@pytest.mark.parser
@given(st.binary())
def test_any_bytes_are_text_that_can_be_saved(data):
    decode_text(data).encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_it_is_the_same_however_it_was_saved(encoding, line_end):
    as_json = json.dumps(DOCUMENT, ensure_ascii=False, indent=1)
    for text in (as_json, yaml.dump(DOCUMENT, allow_unicode=True)):
        assert parse_document(text.replace("\n", line_end).encode(encoding)) == DOCUMENT


def test_a_comma_after_the_last_item_changes_nothing_else():
    text = r"""{"a": ["\ud83e\udd8a", "\",]",], "b": 1e-5, "c": "two\nlines",}"""
    expected = {"a": ["🦊", '",]'], "b": 1e-5, "c": "two\nlines"}
    assert parse_document(text.replace("\\n", "\n").encode()) == expected


@pytest.mark.parametrize("text", ['{"a": [1,], "top_p": 0,9}', '[{"top_p": 0,9}]'])
def test_a_decimal_comma_in_json_is_refused(text):
    with pytest.raises(LoadstoneError, match="not valid JSON"):
        parse_document(text.encode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('```json\n{"top_k": 1}\n```', "Markdown"),
        ('// Mine\n{\n"top_k": 1}', "comment"),
        ("top_k:\xa01", "no-break"),
        ("model:\n\xa0\xa0threads: 2", "no-break"),
        ("model:\n  threads:\xa02\n  n_ctx: 64", "no-break"),
        ("model:\n\tthreads: 2", "tabs"),
    ],
)
def test_a_slip_in_copying_is_named(text, cause):
    with pytest.raises(LoadstoneError, match=cause):
        parse_document(text.encode())


def test_the_same_marks_within_a_text_are_no_slip():
    text = "greeting: |\n  ```\n  Ivo:\xa0« Oui\xa0»\n  // a"
    assert parse_document(text.encode()) == {"greeting": "```\nIvo:\xa0« Oui\xa0»\n// a"}


def test_aliases_and_merges_within_the_limit_work():
    assert parse_document(b"a: &a {b: 1}\nc: {<<: *a, d: *a}")["c"] == {"b": 1, "d": {"b": 1}}


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("'a: ' + '[' * 200_000", "64 levels"),
        ("'[' * 200_000", "64 levels"),
        ("'- ' * 200_000", "64 levels"),
        ("'&a [*a]'", "64 levels"),
        ("''.join(f'- &a{n + 1} [*a{n}, *a{n}]\\n' for n in range(40))", "500,000 values"),
        ("''.join(f'- &a{n + 1} {{<<: [*a{n}, *a{n}]}}\\n' for n in range(40))", "500,000 values"),
        ("'- a\\n' * 10_000_000", "500,000 values"),
        ("'[' + '[],' * 20_000_000", "2,000,000 values"),
        ("'- &a ' + 'x' * 2**20 + '\\n- *a' * 300", "268,435,456 characters"),
        ("'a: 1' + ':1' * 2_000_000", "4,000 digits"),
        ("'greeting:' + ' ' * 300_000 + '@'", "line 1"),
    ],
)
def test_past_a_limit_the_refusal_is_quick_and_names_it(text, limit):
    code = f"from modules.parsing import parse_document; parse_document(({text}).encode())"
    assert limit in refusal_under_cap(code, cpu_seconds=10)

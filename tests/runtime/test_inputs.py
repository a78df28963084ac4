"""Whatever a worker is given or a model writes, the only failure is our own clear error."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from loaders import protocol
from loaders.errors import LoadstoneError
from loaders.protocol import Done, Generate, KeepCaches, Message, ToolCall
from loaders.reasoning import HARMONY, THINK, THOUGHT_CHANNEL, ReasoningSplitter
from loaders.registry import find_loaders
from loaders.runtime.prefix_disk import PrefixDisk
from loaders.runtime.tools.reader import CallReader
from loaders.sampling import Sampling, check_sampling
from loaders.settings import declared, updated
from tests.runtime.test_constraints import SCHEMA, WORDS
from tests.runtime.test_streaming import PLACES, cut
from tests.support.damage import (
    damaged_bytes,
    damaged_documents,
    odd_values,
    read_or_refused,
    refusal_under_cap,
)
from tests.support.sampling import worded_engine
from tests.support.scripted import Bench
from tests.support.tools import ADD, NOTE, call, model_for

SAMPLERS = declared(Sampling)
SETTINGS = SAMPLERS | {k: v for spec in find_loaders() for k, v in spec.settings.items()}
SPELT = (b"0.5", b"12", b"1, 2", b'{"5": -2}', b"5: 2, 6: 1", b'"a", "b"', b"top_k,tfs", b"on")
GBNF = rb"""root ::= "{" item ("," item){0,3} "}" | [^a-c\u00e9]+ .  # a comment
item ::= "\x41\n\"" start? | root
start ::= [0-9]*"""
NESTED = {
    "$defs": {"a": {"anyOf": [{"enum": [1, "b"]}, {"items": {"$ref": "#"}, "maxItems": 2}]}},
    "properties": {"x": {"$ref": "#/$defs/a"}, "y": {"type": "number", "minimum": 0.5}},
    "required": ["x"],
}


def damaged_texts(*samples):
    return damaged_bytes(*samples).map(lambda data: data.decode(errors="surrogateescape"))


@pytest.fixture(scope="module")
def bench():
    return Bench(worded_engine(WORDS))


def assert_done_or_refused(end):
    assert isinstance(end, Done) or end.code == "invalid_request", end


@pytest.mark.parser
@given(odd_values | damaged_texts(*SPELT))
@example("0" * 5000 + "1")
@example([10**5000])
def test_any_value_of_a_setting_is_refused_or_can_be_shown_and_read_back(value):
    for name, setting in SETTINGS.items():
        read = read_or_refused(setting.parse, name, value)
        if read is not None and setting.syntax != "names":  # which are checked against a list
            assert setting.parse(name, setting.text(read)) == read


def values_at_the_edges(setting):
    ends = [end for end in (setting.minimum, setting.maximum) if end is not None]
    texts = damaged_texts(*SPELT)
    return st.sampled_from([*ends, 1, 2, 0.5, 1e-300, 2**63, 1e300, "5: 100"]) | texts


@pytest.mark.parser
@given(st.data(), st.lists(st.sampled_from([*SAMPLERS]), min_size=2, max_size=12))
def test_any_samplers_that_are_accepted_give_a_reply(bench, data, names):
    sampling = Sampling(seed=1)
    for name in names:
        value = {name: data.draw(values_at_the_edges(SAMPLERS[name]), name)}
        sampling = read_or_refused(updated, sampling, value) or sampling
    if read_or_refused(lambda: check_sampling(sampling) or True):
        assert_done_or_refused(bench.ask(**vars(sampling) | {"max_tokens": 4}).end)


@pytest.mark.parametrize(
    ("values", "limit"),
    [
        ("{'stop': ['a'] * 2_000_000}", "stop may have at most 10,000 entries"),
        ("""{'stop': '"a",' * 20_000 + '"a"'}""", "stop may have at most 10,000 entries"),
        ("{'stop': ['a' * 600_000] * 2}", "stop may be at most 1,000,000 characters"),
        ("{'json_schema': {'enum': ['abc'] * 999_999}}", "at most 1,000,000 characters"),
        ("{'banned_tokens': [*range(2_000_000)]}", "at most 300,000 entries"),
    ],
)
def test_a_setting_past_a_limit_is_refused(values, limit):
    with pytest.raises(LoadstoneError, match=limit):
        updated(Sampling(), eval(values))


def test_a_value_with_no_end_is_refused_without_being_printed():
    code = """
        from loaders.settings import Setting
        value = []
        for _ in range(60):
            value = [value, value]
        Setting(bool, "").parse("it", value)
    """
    assert refusal_under_cap(code).startswith("it must be true or false, not [[[")


LINES = [
    protocol.encode(1, Generate((Message("user", "é"),), Sampling(stop=("a",)))),
    protocol.encode(2, protocol.Odds(1, "a", -0.5, (protocol.Odds(2, "b", None),))),
    protocol.encode(3, protocol.Note("mine", {"a": [1]})),
]


@pytest.mark.parser
@given(damaged_bytes(*LINES) | damaged_documents(*map(json.loads, LINES)).map(json.dumps))
@example(b"[" * 100_000)
@example(b"[1, 2]")
def test_a_damaged_line_is_a_request_or_an_event_or_is_refused(line):
    if read := read_or_refused(protocol.decode, line.encode() if isinstance(line, str) else line):
        assert isinstance(read[0], int)
        assert isinstance(read[1], protocol.Request | protocol.Event)


@pytest.mark.parser
@given(st.dictionaries(st.sampled_from(["a", "$kind"]), st.sampled_from(["Done", 1]) | odd_values))
@example({"$kind": "Done"})
def test_an_extensions_own_json_crosses_the_pipe_as_it_is(value):
    _, note = protocol.decode(protocol.encode(1, protocol.Note("mine", [value])))
    assert json.dumps(note.value) == json.dumps([value])


@pytest.mark.parser
@given(
    st.tuples(st.just("grammar"), damaged_texts(GBNF))
    | st.tuples(st.just("regex"), damaged_texts(rb"(?i)[a-z\d]{2,5}(\.|,\s)+\p{L}?$"))
    | st.tuples(st.just("json_schema"), damaged_documents(json.loads(SCHEMA), NESTED))
)
def test_a_damaged_constraint_is_followed_or_refused(bench, constraint):
    if sampling := read_or_refused(updated, Sampling(max_tokens=8, seed=1), dict([constraint])):
        assert_done_or_refused(bench.ask(**vars(sampling)).end)


def read_calls(calling, pieces):
    reader = CallReader(calling, "")
    parts = [part for piece in pieces for part in reader.feed(piece)]
    parts += reader.feed("", is_last=True)
    shown = "".join("*" if isinstance(p, ToolCall) else getattr(p, "text", p) for p in parts)
    return "".join(shown.split()), [part for part in parts if isinstance(part, ToolCall)]


@pytest.mark.parser
@given(st.data(), st.sampled_from(["chatml", "json", "tagged", "quoted"]), PLACES)
def test_damaged_calls_are_text_or_whole_calls_however_they_are_split(data, name, places):
    model = model_for(name)
    calling = model.prompt([Message("user", "Hi")], ADD, NOTE).calling
    written = model.writing(call("add", a=[1, {"c": None}]), call("add_note", "two", text="é"))
    text = data.draw(damaged_texts(written.encode()))
    _, calls = whole = read_calls(calling, [text])
    assert read_calls(calling, cut(text, [3 * place for place in places])) == whole
    for each in calls:
        assert each.name in calling.schemas
        assert isinstance(json.loads(each.arguments.encode()), dict)


def split_reasoning(style, prompt, pieces):
    splitter = ReasoningSplitter(style, prompt)
    deltas = [*map(splitter.feed, pieces), splitter.flush()]
    return "".join(each.reasoning for each in deltas), "".join(each.text for each in deltas)


@pytest.mark.parser
@given(st.data(), st.sampled_from([THINK, THOUGHT_CHANNEL, HARMONY]), PLACES)
def test_any_markers_are_read_the_same_however_they_are_split(data, style, places):
    markers = [style.opener, style.closer, *style.headers]
    parts = st.sampled_from([*markers, *(each[:4] for each in markers), "a", " ", "\n"])
    prompt, text = data.draw(parts), "".join(data.draw(st.lists(parts, max_size=8)))
    whole = split_reasoning(style, prompt, [text])
    assert split_reasoning(style, prompt, cut(text, places)) == whole
    assert split_reasoning(style, prompt, text) == whole


@pytest.mark.parser
@given(st.data())
def test_a_damaged_cache_file_is_never_handed_over(data):
    with tempfile.TemporaryDirectory() as folder:
        disk = PrefixDisk()
        disk.terms = KeepCaches(disk_bytes=10**6, folder=folder, key="key")
        disk.write("chat", [1, 2, 3], memoryview(b"the cache"))
        disk.wait()
        (path,) = Path(folder).iterdir()
        path.write_bytes(damaged := data.draw(damaged_bytes(sound := path.read_bytes())))
        found = disk.fetch("chat", disk.tokens("chat")).result()
        found = found and bytes(found)
        disk.let_go()
    assert found == (b"the cache" if damaged == sound else None)

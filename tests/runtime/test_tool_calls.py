"""Calls are read from a reply as it streams, in the syntax of each template."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from loaders.protocol import Delta, Message, Toolbox, ToolCall
from loaders.runtime.tools.notations import Json, Quoted
from loaders.runtime.tools.reader import CallReader
from loaders.runtime.tools.syntax import Syntax
from tests.support import tools
from tests.support.scripted import says
from tests.support.tools import ADD, TEMPLATES, Model, call, calls_of, model_for, tool

ONE_PLUS_TWO = [("add", {"a": 1, "b": 2})]
HERMES = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'
SINGLE = (tools.LLAMA, tools.GPT_OSS)  # one call in a turn


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_comes_back_as_the_template_rendered_it(name, choice):
    model = model_for(name)
    written = model.writing(call("add", a=1, b=2), call("add_note", "call_2", text="Hi"))
    reply = model.says(written, choice=choice)
    both = [*ONE_PLUS_TWO, ("add_note", {"text": "Hi"})]
    assert calls_of(reply) == both[: 1 if name in SINGLE else 2]
    assert (reply.text, reply.end.finish_reason) == ("", "tool_calls")


AWKWARD = ['"', "\\", "\n", " ", "{", "}", ",", ":", "é", "🦊", "1", "true", "<", "</tool_call>"]
TEXTS = st.lists(st.sampled_from(AWKWARD), max_size=5).map("".join)
KEYS = st.sampled_from(["a", "name", "arguments", "B c", "é"])
SCALARS = TEXTS | st.integers(-999, 999) | st.sampled_from([None, True, False, 0.5, -1e-07])
VALUES = st.recursive(
    SCALARS, lambda each: st.lists(each, max_size=2) | st.dictionaries(KEYS, each), max_leaves=4
)
KINDS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
KINDS |= {list: "array", dict: "object"}


@pytest.mark.parametrize("name", ["chatml", "tagged", "quoted", tools.QWEN35, tools.GEMMA4])
@pytest.mark.parser
@settings(max_examples=settings().max_examples // 4)
@given(st.dictionaries(KEYS, VALUES, max_size=3), st.sampled_from(["auto", "required"]))
@example({"a": "", "name": "\n1 "}, "required")
def test_awkward_arguments_survive_the_round_trip(name, arguments, choice):
    model = model_for(name)
    kinds = {key: {"type": KINDS[type(value)]} for key, value in arguments.items()}
    offered = tools.Tool("add", parameters=json.dumps({"properties": kinds}))
    reply = model.says(model.writing(call("add", **arguments)), tools=(offered,), choice=choice)
    assert (calls_of(reply), reply.text) == ([("add", arguments)], "")


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_result_does_not_depend_on_where_the_text_is_split(name):
    model = model_for(name)
    calling = model.prompt([Message("user", "Hi")], ADD).calling
    opener = calling.syntax.openers[0]
    whole = f"{opener}add{calling.syntax.middles[0]}"
    written = model.writing(call("add", a=1, b=2))
    written = written[: written.index("2", len(whole)) + 1]
    written += {Json: "}", Quoted: "}"}.get(type(calling.syntax.notation), "")
    written += getattr(calling.syntax.notation, "after_value", "") + calling.syntax.closer
    text = f"So <tool {{ to\n\n{written}\nThen {opener}sum!\n{written} and {whole}"
    for size in (1, 2, 3, 7, len(text)):
        reader = CallReader(calling, "")
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        parts = [part for piece in pieces for part in reader.feed(piece)]
        parts += reader.feed("", is_last=True)
        shown = "".join("*" if isinstance(p, ToolCall) else getattr(p, "text", p) for p in parts)
        assert shown == f"So <tool {{ to*\nThen {opener}sum!* and {whole}"


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_long_call_is_not_read_again_for_each_token_and_is_not_late(name, monkeypatch):
    model, readings = model_for(name), []
    calling = model.prompt([Message("user", "Hi")], tools.NOTE).calling
    text = model.writing(call("add_note", text="a" * 3000))
    read = Syntax.read
    monkeypatch.setattr(Syntax, "read", lambda *given: readings.append(1) or read(*given))
    reader = CallReader(calling, "")
    parts = [part for at in range(0, len(text), 3) for part in reader.feed(text[at : at + 3])]
    assert json.loads(parts[0].arguments) == {"text": "a" * 3000}
    assert len(readings) < 200


def test_text_streams_before_and_after_calls_and_each_call_has_its_own_id():
    reply = model_for("chatml").says(f"Let me see.\n\n{HERMES}\n{HERMES}\nDone.")
    assert (reply.text, calls_of(reply)) == ("Let me see.\nDone.", ONE_PLUS_TWO * 2)
    assert reply.events[1] == Delta("L")
    assert len({event.id for event in reply.events if isinstance(event, ToolCall)}) == 2


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("chatml", f"<think>Hm.</think>\n{HERMES}"),
        (
            tools.QWEN35,
            "Hm.</think>\n<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n"
            "<parameter=b>\n2\n</parameter>\n</function>\n</tool_call>",
        ),
        (
            tools.GPT_OSS,
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
            'to=functions.add <|constrain|>json<|message|>{"a":1,"b":2}<|call|>',
        ),
    ],
)
def test_reasoning_may_come_first(name, written, choice):
    reply = model_for(name).says(written, choice=choice)
    assert (reply.reasoning, reply.text, calls_of(reply)) == ("Hm.", "", ONE_PLUS_TWO)
    assert 3 < reply.end.reasoning_tokens < reply.end.completion_tokens / 2


@pytest.mark.parametrize(
    ("name", "written", "text"),
    [
        ("chatml", '<tool_call>{ "name":"add", "arguments": {"a":1,"b":2}}\n</tool_call>', ""),
        (tools.MISTRAL, 'Sure.[TOOL_CALLS]add[ARGS]{"a": 1, "b": 2}', "Sure."),
        (tools.LLAMA, '<|python_tag|>{"name": "add", "parameters": {"a": 1, "b": 2}}', ""),
        (
            tools.GPT_OSS,
            "<|channel|>commentary<|message|>Sure.<|end|><|start|>assistant<|channel|>commentary "
            'to=functions.add <|constrain|>json<|message|>{"a":1,"b":2}<|call|>',
            "Sure.",
        ),
    ],
)
def test_models_do_not_write_quite_as_their_templates_do(name, written, text):
    reply = model_for(name).says(written)
    assert (reply.text, calls_of(reply)) == (text, ONE_PLUS_TWO)


@pytest.mark.parametrize("name", TEMPLATES)
def test_an_answer_without_a_call_is_left_as_it_is(name):
    text = 'Write <tool_call> or [TOOL to {"name": "Ann"}, to=x.\n\n  Bye <'
    reply = model_for(name).says(text)
    assert (reply.text, calls_of(reply), reply.end.finish_reason) == (text, [], "stop")


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_that_is_cut_off_comes_back_as_text(name):
    model = model_for(name)
    written = model.writing(call("add_note", text="Remember this"))
    begun = written[: written.index(" this")]
    thought = "</think>" if name == tools.QWEN35 else ""
    reply = model.says(thought + begun, max_tokens=len(model.engine.encode(thought + begun)))
    assert (reply.text.strip(), calls_of(reply)) == (begun.strip(), [])
    assert reply.end.finish_reason == "length"


def test_a_broken_call_is_text_and_the_next_is_still_read():
    broken = '<tool_call>\n{"name": "sum", "arguments": {}}\n</tool_call>'
    reply = Model("chatml", (broken,)).says(broken, f"\n{HERMES}")
    assert (reply.text, calls_of(reply)) == (broken, ONE_PLUS_TWO)


def test_stop_strings_end_text_and_never_cut_a_call():
    stop = ("\n", "add", "}")
    reply = model_for("chatml").says(f"So\n{HERMES} and add more", stop=stop)
    assert (reply.text, calls_of(reply)) == ("So and ", ONE_PLUS_TWO)
    assert (reply.end.finish_reason, reply.end.stopped_at) == ("tool_calls", "add")
    reply = model_for("chatml").says(f"I add{HERMES}", stop=stop)
    assert (reply.text, calls_of(reply), reply.end.finish_reason) == ("I ", [], "stop")


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_without_parallel_calls_the_first_ends_the_reply(choice):
    reply = model_for("chatml").says(f"{HERMES}\n{HERMES}", choice=choice, parallel=False)
    assert (calls_of(reply), reply.end.completion_tokens) == (ONE_PLUS_TWO, len(HERMES))


@pytest.mark.parametrize(
    ("rest", "count", "warnings"),
    [
        ("\nNow I will explain." * 200, 1, 0),
        (" \n" * 2000, 1, 0),
        (f"\n{HERMES}" * 40, 1, 1),
        ("".join(f"\n{HERMES.replace('2', str(n))}" for n in range(3, 40)), 16, 1),
    ],
    ids=["prose", "white space", "one call", "many calls"],
)
def test_a_forced_reply_does_not_run_on(rest, count, warnings):
    reply = model_for("chatml").says(HERMES + rest, choice="required")
    assert (len(calls_of(reply)), reply.text, reply.end.finish_reason) == (count, "", "tool_calls")
    assert len(reply.end.warnings) == warnings


def test_an_opened_call_is_held_to_the_names_allowed_and_if_strict_to_its_schema():
    model, wrong = model_for("chatml"), HERMES.replace("2", '"two"')
    assert calls_of(model.says(wrong)) == [("add", {"a": 1, "b": "two"})]
    strict = tool("add", strict=True, a={"const": 1}, b={"const": 2})
    assert calls_of(model.says(wrong, tools=(strict,))) == ONE_PLUS_TWO
    now = tool("now", strict=True)
    assert calls_of(model.says(HERMES, tools=(ADD, now), only=("now",))) == [("now", {})]


def test_with_a_json_schema_the_reply_is_a_call_or_an_answer_that_fits():
    model, schema = model_for("chatml"), json.dumps({"enum": ["yes"]})
    reply = model.says(HERMES, json_schema=schema)
    assert (reply.text, calls_of(reply)) == ("", ONE_PLUS_TWO)
    reply = model.says('"no"', json_schema=schema)
    assert (reply.text, calls_of(reply), reply.end.finish_reason) == ('"yes"', [], "stop")


@pytest.mark.parametrize(("choice", "opens"), [("none", False), ("auto", True)])
def test_a_model_that_may_not_call_cannot_copy_an_earlier_call(choice, opens):
    model = model_for("json")
    earlier = [Message("user", "Hi"), Message("assistant", "", calls=(call("add"),))]
    reply = model.says("<|call|>", messages=earlier, choice=choice, max_tokens=1)
    assert (reply.end.tokens == (model.engine.controls["<|call|>"],)) is opens


def test_a_reply_says_which_stop_string_ended_it():
    assert says("go E", "ND x", stop=("END", "x")).end.stopped_at == "END"
    assert says("go", "<s>", stop=("<s>",)).end.stopped_at == "<s>"
    assert says("go", "\nUser:", engine={"template": None}).end.stopped_at == ""


def test_reasoning_tokens_are_counted_with_their_markers():
    assert says("<think>", "a", "b", "</think>", "c").end.reasoning_tokens == 4
    assert says("a", "b").end.reasoning_tokens == 0


def test_a_forced_call_follows_a_prefill():
    toolbox, asked = Toolbox((tool("now"),), "required", parallel=False), [Message("user", "Hi")]
    reply = says(messages=asked, toolbox=toolbox, prefill="Sure.")
    assert (reply.text, calls_of(reply)) == ("Sure.", [("now", {})])

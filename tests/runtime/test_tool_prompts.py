"""Tools, earlier calls and their results reach the prompt, whatever the template."""

import json
import re

import pytest

from loaders.protocol import Failure, Message, Tool, Toolbox, ToolCall
from tests.support import tools
from tests.support.scripted import Bench, ScriptedEngine, says
from tests.support.tools import ADD, NOTE, TEMPLATES, call, model_for, tool

RICH = Tool(
    "book",
    "Books a trip.",
    json.dumps(
        {
            "type": "object",
            "properties": {
                "description": {"type": "string", "description": "about1"},
                "seats": {"type": "integer", "enum": [171, 172], "default": 171},
                "stop": {"$ref": "#/$defs/stop"},
            },
            "$defs": {"stop": {"properties": {"harbour": {"description": "about2"}}}},
        }
    ),
)
# User, answer, system, call, words and a call, a pair of calls, result: by their first letters.
SHAPES = ("ucr", "suwr", "uprr", "uwrwrau", "ucru", "uacr", "acr", "ucrs", "ur", "ucu", "uprrauwr")


def chat(shape):
    numbers, waiting, messages = (f"text{n}." for n in range(99)), [], []
    for letter in shape:
        if letter in "cwp":
            words = next(numbers) if letter == "w" else ""
            ids = waiting = [f"toolu_{len(messages)}_{n}" for n in range(1 + (letter == "p"))]
            calls = tuple(call("add_note", id_, text=next(numbers)) for id_ in ids)
            messages.append(Message("assistant", words, calls=calls))
        elif letter == "r":
            messages.append(Message("tool", next(numbers), call_id=(waiting or ["lost"]).pop(0)))
        else:
            role = {"u": "user", "a": "assistant", "s": "system"}[letter]
            messages.append(Message(role, next(numbers)))
    return messages


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_call_and_result_reaches_the_prompt_in_order(name):
    for shape in SHAPES:
        messages = chat(shape)
        wanted = sorted(re.findall(r"text\d+\.", repr(messages)))
        for offered in ((ADD, NOTE), ()):
            text = model_for(name).prompt(messages, *offered).text
            found = re.findall(r"text\d+\.", text)
            assert (sorted(found) if "p" in shape else found) == wanted, shape
            assert text.count("Keeps a note.") == bool(offered)
            assert "None" not in text


@pytest.mark.parametrize("name", TEMPLATES)
def test_all_of_a_schema_reaches_the_prompt(name):
    named_as_a_keyword = tool("sort", type={"type": "string"})
    text = model_for(name).prompt(chat("u"), RICH).text
    assert all(word in text for word in ("Books a trip.", "about1", "172", "harbour", "about2"))
    with_it = model_for(name).prompt(chat("u"), named_as_a_keyword).text
    assert re.search(r'"type": \{\s*"type": "string"|type: string', with_it)


@pytest.mark.parametrize("name", tools.REAL)
def test_a_plain_tool_is_shown_as_the_template_has_it(name):
    assert "Its parameters, as" not in model_for(name).prompt(chat("u"), ADD).text


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("chatml", 'text1.\n\n<tool_call>\n{"name": "add_note", "arguments": {"text": "text2."}}'),
        (tools.QWEN35, "text1.\n\n<tool_call>\n<function=add_note>\n<parameter=text>\ntext2.\n"),
        (tools.LLAMA, '\n\ntext1.\n\n{"name": "add_note", "parameters": {"text": "text2."}}<|eot'),
        (tools.MISTRAL, "[/INST]text1.[TOOL_CALLS]add_note[CALL_ID]"),
        (tools.GEMMA4, 'model\ntext1.<|tool_call>call:add_note{text:<|"|>text2.<|"|>}'),
        (tools.DEEPSEEK, "<｜Assistant｜>text1.<｜tool▁calls▁begin｜>"),
        (tools.GPT_OSS, "commentary<|message|>text1.<|end|><|start|>assistant to=functions.add_"),
    ],
)
def test_words_before_a_call_stand_where_the_model_wrote_them(name, written):
    assert written in model_for(name).prompt(chat("uwr"), NOTE).text


@pytest.mark.parametrize("name", [tools.QWEN3, tools.QWEN35, tools.GEMMA4, tools.GPT_OSS])
def test_reasoning_is_kept_between_calls(name):
    asking = Message("assistant", "Wait.", reasoning="I should add.", calls=(call("add", a=1),))
    messages = [Message("user", "Hi"), asking, Message("tool", "3", call_id="call_1")]
    assert "I should add." in model_for(name).prompt(messages, ADD).text


def test_results_are_put_in_the_order_of_their_calls():
    asked, calls, first, second = chat("uprr")
    late = [asked, calls, second, Message("user", "Well?"), first]
    text = model_for("chatml").prompt(late, NOTE).text
    assert text.index(first.content) < text.index(second.content) < text.index("Well?")


def test_a_speakers_name_reaches_the_prompt():
    assert "Ann: Hi" in model_for("chatml").prompt([Message("user", "Hi", name="Ann")]).text


def test_a_model_that_may_not_call_is_told_of_no_tools():
    model = model_for("chatml")
    assert model.prompt(chat("u"), ADD, choice="none").text == model.prompt(chat("u")).text


@pytest.mark.parametrize("name", TEMPLATES)
def test_users_text_cannot_spell_control_tokens(name):
    model = model_for(name)

    def controls(text):
        offered = Tool(
            text, text, tool("", **{text: {"type": "string", "enum": [text]}}).parameters
        )
        asking = Message(
            "assistant", text, reasoning=text, calls=(call(text, text, **{text: text}),)
        )
        answer = Message("tool", text, name=text, call_id=text)
        prompt = model.prompt([Message("user", "Hi", name=text), asking, answer], offered)
        return [token for token in prompt.tokens if token >= 256]

    for text in ("".join(model.engine.controls), "</s", "x</s"):
        assert controls(text) == controls("plain")


@pytest.mark.parametrize(
    ("toolbox", "cause"),
    [
        (Toolbox((ADD, ADD)), "Two tools are named add"),
        (Toolbox((ADD,), only=("sum",)), "names sum"),
        (Toolbox((), "required"), "no tools"),
        (Toolbox((ADD,), "always"), "not 'always'"),
        (Toolbox((Tool(""),)), "cannot be a tool's name"),
        (Toolbox((Tool("a", parameters="[]"),)), "parameters of a must be a JSON object"),
        (Toolbox((Tool("a", parameters="{"),)), "parameters of a cannot be read"),
        (Toolbox((tool("a", strict=True, x={"type": "text"}),)), "schema of a cannot be used"),
    ],
)
def test_tools_that_make_no_sense_are_refused(toolbox, cause):
    end = says("ok", toolbox=toolbox).end
    assert (type(end), end.code) == (Failure, "invalid_request")
    assert cause in end.message


def test_an_earlier_call_needs_an_object_for_its_arguments():
    def end(arguments):
        asking = Message("assistant", "", calls=(ToolCall("1", "add", arguments),))
        return says("ok", messages=[Message("user", "Hi"), asking]).end

    assert end("").finish_reason == "stop"
    assert "earlier call of add" in end('{"a": ').message


@pytest.mark.parametrize("context", range(500, 1500, 125))
def test_trimming_never_parts_a_call_from_its_result(context):
    bench = Bench(ScriptedEngine(["ok"], context=context))
    prompt = bench.ask(chat("ucura" * 9 + "u"), trim=True).events[0].prompt
    assert 0 < prompt.count("<tool_call>") == prompt.count("<tool_response>") < 9

"""How Anthropic's requests and events map to ours, with the scripted engine as the model."""

import json
import typing

import anthropic
import pytest
import typing_extensions
from anthropic import types
from anthropic.types.beta import message_create_params as beta
from hypothesis import given
from hypothesis import strategies as st

from loaders.protocol import Message, Tool
from modules.api.anthropic import parts, response
from modules.api.anthropic.models import model_page
from modules.api.anthropic.request import UNSUPPORTED, MessagesBody
from tests.support.pretend_pool import model
from tests.support.scripted import CHATML
from tests.support.scripted_api import HI, scripted_api
from tests.support.tools import call, engine_for, model_for

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
ADD = {"name": "add", "input_schema": SCHEMA}
USE = {"type": "tool_use", "id": "t1", "name": "add", "input": {"a": 1}}
RESULT = {"type": "tool_result", "tool_use_id": "t1"}
CACHED = {"cache_control": {"type": "ephemeral", "ttl": "1h", "scope": "global"}}
THINKER = CHATML + "{% if enable_thinking %}<think>\n{% endif %}"
HEADERS = {"betas", "user_profile_id", "workspace_id"}  # the client sends these outside the body


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with scripted_api(tmp_path_factory.mktemp("data")) as api:
        options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
        with anthropic.Anthropic(base_url=str(api.http.base_url), **options) as api.anthropic:
            yield api


@pytest.fixture(params=["whole", "streamed"])
def ask(request, api):
    def ask(**fields):
        usual = {"model": "a", "messages": HI, "max_tokens": 200, "extra_body": {"temperature": 0}}
        if request.param == "whole":
            return api.anthropic.messages.create(**usual | fields)
        with api.anthropic.messages.stream(**usual | fields) as stream:
            return stream.get_final_message()

    return ask


def post(api, **fields):
    return api.http.post("/v1/messages", json={"messages": HI, "max_tokens": 1} | fields)


def text(words, **more):
    return {"type": "text", "text": words, **more}


def turn(role, *blocks):
    return {"role": role, "content": list(blocks)}


def test_an_agents_stand_in_for_an_empty_reply_does_not_end_its_conversation(api):
    api.use(["ok"])
    stand_in = turn("assistant", text("(no content)", citations=[]))
    assert post(api, messages=[*HI, stand_in, *HI]).json()["content"] == [text("ok")]


def test_what_a_coding_agent_sends_becomes_our_messages(api):
    api.use(["ok"], template=THINKER)
    thinking = {"type": "thinking", "thinking": "Add them.", "signature": "theirs"}
    found = {"type": "tool_reference", "tool_name": "found"}
    reply = api.anthropic.beta.messages.create(
        model="claude-sonnet-4-5",
        max_tokens=32000,
        timeout=60,
        betas=["claude-code-20250219"],
        system=[
            text("x-anthropic-billing-header: cch=1a2b;"),
            text("One."),
            text("Two.", **CACHED),
        ],
        messages=[
            turn("user", text("A reminder.")),
            turn("user", text("Add.")),
            turn(
                "assistant", {"type": "redacted_thinking", "data": "x"}, thinking, text("Yes."), USE
            ),
            turn(
                "user", text("Again."), RESULT | {"content": [text("No."), found], "is_error": True}
            ),
        ],
        tools=[
            ADD | {"input_examples": [{"a": 1}], "strict": True, "eager_input_streaming": True},
            *(ADD | {"name": name, "defer_loading": True} for name in ("found", "unfound")),
        ],
        thinking={"type": "adaptive"},
        output_config={"effort": "high"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": "someone"},
    )
    (request,) = api.requests
    assert request.messages == (
        Message("system", "One.\n\nTwo."),
        Message("user", "A reminder.\n\nAdd."),
        Message("assistant", "Yes.", reasoning="Add them.", calls=(call("add", "t1", a=1),)),
        Message("tool", "Error: No.\n\nfound", name="add", call_id="t1"),
        Message("user", "Again."),
    )
    assert request.toolbox.tools == (
        Tool("add", 'Example input: {"a": 1}', json.dumps(SCHEMA), strict=True),
        Tool("found", "", json.dumps(SCHEMA)),
    )
    assert (request.thinking, reply.stop_reason) == ("on", "end_turn")


@pytest.mark.parametrize("is_parallel", [True, False])
def test_text_and_calls_come_as_blocks_in_order(api, ask, is_parallel):
    api.use([], **engine_for("json"))
    calls = model_for("json").writing(call("add", "one", a=1), call("add", "two", a=2))
    api.engine.script = api.engine.encode(f"Adding.{calls}")
    choice = {"type": "auto", "disable_parallel_tool_use": not is_parallel}
    first, *uses = (reply := ask(tools=[ADD], tool_choice=choice)).content
    assert (first.text, reply.stop_reason) == ("Adding.", "tool_use")
    assert [use.input for use in uses] == [{"a": 1}, {"a": 2}][: 1 + is_parallel]
    assert len({use.id for use in uses}) == len(uses)


@pytest.mark.parametrize(("display", "shown"), [("summarized", "Hmm."), ("omitted", "")])
def test_thinking_is_a_block_that_can_be_sent_back(api, ask, display, shown):
    api.use(["Hm", "m.", "</think>", "Four"], template=THINKER)
    reply = ask(thinking={"type": "enabled", "budget_tokens": 99, "display": display})
    assert (reply.content[0].thinking, reply.content[1].text) == (shown, "Four")
    assert reply.usage.output_tokens_details.thinking_tokens == 3
    ask(messages=[*HI, turn("assistant", *reply.content), *HI])
    assert api.requests[-1].messages[1] == Message("assistant", "Four", reasoning="Hmm.")


def test_thinking_that_was_not_asked_for_is_turned_off_and_never_sent(api, ask):
    api.use(["<think>", "Hmm.", "</think>", "Four"], template=THINKER)
    assert [block.text for block in ask().content] == ["Four"]
    assert api.requests[0].thinking == "off"


@pytest.mark.parametrize("constraint", [{}, {"regex": "[x-z]{3}"}])
def test_a_budget_ends_the_thinking_and_the_model_answers(api, ask, constraint):
    api.use(template=THINKER)  # it would write letters for ever
    budget = {"type": "enabled", "budget_tokens": 5}
    thought, answer = ask(thinking=budget, max_tokens=16, extra_body=constraint).content
    assert (len(thought.thinking), len(answer.text)) == (5, 3)
    assert not constraint or set(answer.text) <= set("xyz")


def test_a_full_context_has_its_own_reason_and_an_empty_reply_has_a_block(api, ask):
    api.use(context=32)
    assert ask().stop_reason == "model_context_window_exceeded"
    api.use([])
    assert [block.text for block in ask().content] == [""]


def test_a_stream_is_pinged_while_it_waits_and_ends_in_an_error_event_if_the_model_fails(
    api, monkeypatch
):
    api.use(["a"])
    api.may_step.clear()
    monkeypatch.setattr(response, "PING_SECONDS", 0.01)
    monkeypatch.setattr(api.engine, "forward", lambda runs: 1 / 0)
    body = {"messages": HI, "max_tokens": 5, "stream": True}
    with api.http.stream("POST", "/v1/messages", json=body) as stream:
        lines = filter(None, stream.iter_lines())
        assert [next(lines) for _ in range(4)][::2] == ["event: message_start", "event: ping"]
        api.may_step.set()
        *_, name, data = lines
    error = json.loads(data.removeprefix("data: "))
    assert (name, error["type"], error["error"]["type"]) == ("event: error", "error", "api_error")


def refusal(api, **fields):
    reply = post(api, **fields)
    assert reply.status_code == 400, reply.text
    return types.ErrorResponse.model_validate(reply.json()).error.message


def kinds_in(annotation):
    """Each TypedDict of a union, however deep, by its `type`."""
    if not typing_extensions.is_typeddict(annotation):
        return {k: v for each in typing.get_args(annotation) for k, v in kinds_in(each).items()}
    kind = fields_of(annotation)["type"]
    while typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    return {kind: annotation}


def fields_of(typed_dict):
    return typing_extensions.get_type_hints(typed_dict)


def test_every_field_of_the_clients_request_is_declared_or_refused_by_name(api):
    api.use()
    names = {
        *fields_of(beta.MessageCreateParamsStreaming),
        *fields_of(types.MessageCountTokensParams),
    }
    names |= {*fields_of(types.message_create_params.MessageCreateParamsStreaming)}
    assert names - HEADERS - MessagesBody.model_fields.keys() == set(UNSUPPORTED)
    for name in UNSUPPORTED:
        assert refusal(api, **{name: {"id": "x"}}).startswith(f"{name} is not supported")


def in_user_turn(block):
    return {"messages": [*HI, turn("assistant", USE), turn("user", block)]}


BASE = fields_of(types.message_create_params.MessageCreateParamsBase)
# Where a part goes, the client's types for it, and the kinds that we take.
PLACES = {
    "block": (
        in_user_turn,
        fields_of(types.UserMessageParam)["content"],
        {
            "text": parts.TextBlock,
            "thinking": parts.ThinkingBlock,
            "redacted_thinking": parts.RedactedBlock,
            "tool_use": parts.ToolUseBlock,
            "tool_result": parts.ToolResultBlock,
        },
    ),
    "result": (
        lambda block: in_user_turn(RESULT | {"content": [block]}),
        fields_of(types.ToolResultBlockParam)["content"],
        {"text": parts.TextBlock, "tool_reference": parts.ToolReference},
    ),
    "tool": (lambda tool: {"tools": [tool]}, BASE["tools"], {"custom": parts.CustomTool}),
    "choice": (
        lambda choice: {"tool_choice": choice},
        BASE["tool_choice"],
        dict.fromkeys(["auto", "any", "tool", "none"], parts.ToolChoice),
    ),
    "thinking": (
        lambda thinking: {"thinking": thinking},
        BASE["thinking"],
        dict.fromkeys(["enabled", "adaptive", "disabled"], parts.Thinking),
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_every_kind_of_part_is_taken_or_refused_by_name(api, place):
    put, annotation, taken = PLACES[place]
    kinds = kinds_in(annotation)
    assert taken.keys() <= kinds.keys()
    for kind in kinds.keys() - taken.keys():
        assert f"type {kind} is not supported" in refusal(api, **put({"type": kind}))
    undeclared = {n for k in taken for n in fields_of(kinds[k]) if n not in taken[k].model_fields}
    assert undeclared <= {"toolset_name"}  # refused below


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"max_tokens": None}, "max_tokens is required"),
        ({"messages": []}, "messages"),
        (in_user_turn(text("a", citations=[{}])), "content[0].citations"),
        (in_user_turn(RESULT | {"toolset_name": "browser"}), "content[0].toolset_name"),
        (in_user_turn(RESULT | {"status": "running"}), "content[0].status"),
        (in_user_turn(RESULT | {"tool_use_id": "other"}), "messages[2].content[0].tool_use_id"),
        (in_user_turn(USE), "is a tool_use block, which no user turn holds"),
        ({"messages": [*HI, turn("assistant", USE)]}, "ends in a tool_use"),
        ({"messages": [turn("assistant", text("a"))]}, "Put a user turn before it"),
        ({"tools": [ADD], "tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"tools": [ADD], "tool_choice": {"type": "tool", "name": "other"}}, "names other"),
        ({"tool_choice": {"type": "any"}}, "there are no tools"),
        ({"output_config": {"task_budget": {}}}, "output_config.task_budget"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compact_20260112"),
        ({"speed": "fast"}, "speed"),
        ({"stop": ["a"], "stop_sequences": ["b"]}, "both set"),
        ({"top_p": 7}, "top_p"),
        ({"preset": "absent"}, "absent"),
    ],
)
def test_a_wrong_request_is_a_400_that_says_why(api, fields, cause):
    api.use()
    assert cause in refusal(api, **fields)


WORDS = st.sampled_from(
    ["", " ", "a", "add", "t1", "<|im_end|>", "\ud83e", "loadstone:%", "loadstone:/w=="]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | WORDS,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "a"]), inner)
    ),
    max_leaves=4,
)
BLOCKS = st.one_of(
    st.builds(text, WORDS),
    st.builds(dict, type=st.just("thinking"), thinking=WORDS, signature=WORDS),
    st.builds(lambda name: USE | {"name": name}, WORDS),
    st.builds(lambda content: RESULT | {"content": content}, VALUES),
    VALUES,
)
TURNS = st.builds(
    dict,
    role=st.sampled_from(["user", "assistant", "system"]),
    content=WORDS | st.lists(BLOCKS, max_size=2),
)
OPTIONS = st.sampled_from(
    [
        {},
        {"tools": [ADD], "tool_choice": {"type": "any"}},
        {"thinking": {"type": "enabled", "budget_tokens": 1}},
        {"output_format": {"type": "json_schema", "schema": SCHEMA}},
        {"stop_sequences": [""]},
    ]
) | st.dictionaries(st.sampled_from(sorted(MessagesBody.model_fields)), VALUES, max_size=1)


@pytest.mark.parser
@given(st.lists(TURNS, min_size=1, max_size=3), OPTIONS)
def test_no_request_gives_a_500(api, turns, options):
    api.use(template=THINKER)
    body = {"messages": turns, "max_tokens": 3} | options
    reply = api.http.post("/v1/messages", content=json.dumps(body))
    assert reply.status_code in (200, 400), reply.text


def test_models_come_in_pages_and_without_embedding_models():
    models = [model("a"), model("embedder", embeds=True), model("b"), model("c")]

    def page(**query):
        found = model_page(models, query)
        return "".join(each["id"] for each in found["data"]), found["has_more"]

    assert page() == ("abc", False)
    assert page(limit="1", after_id="a") == ("b", True)
    assert page(limit="1", before_id="c") == ("b", True)
    assert page(after_id="c") == ("", False)

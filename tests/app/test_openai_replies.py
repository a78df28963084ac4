"""What OpenAI's client makes of scripted replies: calls, reasoning, warnings, errors, the queue."""

import gc
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from loaders.protocol import Message, ToolCall
from loaders.server_dialect import WORKER_HOOKS
from modules.api.queue import Place
from modules.api.running import Running
from modules.chat.reply import Reply
from modules.library.catalog import Library
from tests.support.pretend_pool import model
from tests.support.product import wait_until
from tests.support.scripted_api import HI, scripted_api
from tests.support.tools import ADD, call, engine_for, model_for

FUNCTION = {"name": "add", "parameters": json.loads(ADD.parameters)}
TOOLS = [{"type": "function", "function": FUNCTION}]
LIMIT = 3
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with scripted_api(tmp_path_factory.mktemp("data"), queue_limit=LIMIT) as api:
        yield api


@pytest.fixture
def api(served):
    served.use()
    return served


def completed(api, stream, **fields):
    """Streamed, it is what the client's own accumulator makes of the chunks."""
    if not stream:
        return api.chat(**fields)
    state = ChatCompletionStreamState()
    for chunk in api.chat(stream=True, stream_options={"include_usage": True}, **fields):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def will_call(api, *calls):
    api.use([], **engine_for("json"))
    api.engine.script = api.engine.encode(model_for("json").writing(*calls))


@pytest.mark.known_fault("a tool call ends with another finish reason")
@both_ways
def test_calls_end_in_tool_calls(api, stream):
    will_call(api, call("add", a=1, b=2), call("add", "call_2", a=3, b=4))
    (choice,) = completed(api, stream, tools=TOOLS, logprobs=True).choices
    first, second = choice.message.tool_calls
    assert (choice.finish_reason, first.type, first.id != second.id) == (
        "tool_calls",
        "function",
        True,
    )
    assert [json.loads(c.function.arguments) for c in (first, second)] == [
        {"a": 1, "b": 2},
        {"a": 3, "b": 4},
    ]
    assert not choice.message.content
    assert not (choice.logprobs and choice.logprobs.content)


@both_ways
def test_legacy_functions_are_answered_in_kind(api, stream):
    will_call(api, call("add", a=1, b=2))
    (choice,) = completed(api, stream, functions=[FUNCTION]).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert json.loads(choice.message.function_call.arguments) == {"a": 1, "b": 2}


def test_a_message_can_be_sent_back_as_it_came_with_its_result(api):
    will_call(api, call("add", a=1, b=2))
    message = api.chat(tools=TOOLS).choices[0].message
    (made,) = message.tool_calls
    result = {"role": "tool", "tool_call_id": made.id, "content": [{"type": "text", "text": "3"}]}
    api.chat(
        tools=TOOLS, messages=[*HI, message.model_dump() | {"reasoning_content": "hm"}, result]
    )
    assert api.requests[-1].messages[1:] == (
        Message(
            "assistant",
            "",
            reasoning="hm",
            calls=(ToolCall(made.id, "add", made.function.arguments),),
        ),
        Message("tool", "3", name="add", call_id=made.id),
    )


@both_ways
def test_reasoning_has_a_field_and_a_count_and_logprobs_are_the_contents(api, stream):
    api.use(["<think>", "hm", "</think>", "\n\n", "A ", b"\xf0\x9f", b"\xa6\x8a", "END", "x"])
    reply = completed(api, stream, logprobs=True, top_logprobs=2, stop="END")
    (choice,) = reply.choices
    assert (choice.message.reasoning_content, choice.message.content) == ("hm", "A 🦊")
    assert [bytes(each.bytes) for each in choice.logprobs.content] == [
        b"A ",
        b"\xf0\x9f",
        b"\xa6\x8a",
    ]
    assert [len(each.top_logprobs) for each in choice.logprobs.content] == [2, 2, 2]
    assert (
        0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens
    )


@pytest.mark.parametrize("script", [["Yes", "\n"], ["Yes", ".\n"], ["A", "\n", "b\n", "c"]])
def test_text_that_was_held_for_a_stop_has_only_its_own_logprobs(api, script):
    api.use(script)
    (choice,) = api.chat(logprobs=True, stop="\n\n").choices
    assert [each.token for each in choice.logprobs.content] == script


@pytest.mark.parametrize(
    ("choices", "effort", "taken", "warns"),
    [
        (("on", "off"), "none", "off", False),
        (("on", "off"), "high", "on", True),
        (("low", "medium", "high"), "medium", "medium", False),
        (("low", "medium", "high"), "max", "high", True),
        (("low", "medium", "high"), "none", "low", True),
        ((), "none", None, False),
    ],
)
def test_an_effort_becomes_the_models_nearest_choice(api, choices, effort, taken, warns):
    api.use(thinking=choices)
    reply = api.post("chat/completions", reasoning_effort=effort).json()
    is_named = "reasoning_effort" in str(reply.get("warnings"))
    assert (api.requests[0].thinking, is_named) == (taken, warns)


def test_an_effort_is_refused_by_a_model_with_no_choice(api):
    with pytest.raises(openai.BadRequestError) as caught:
        api.chat(reasoning_effort="high")
    assert caught.value.param == "reasoning_effort"


@both_ways
def test_choices_differ_repeat_and_begin_with_the_lone_reply(api, stream):
    def texts(**fields):
        reply = completed(api, stream, temperature=1, max_tokens=8, **fields)
        assert reply.usage.prompt_tokens == api.endings[0].prompt_tokens
        assert reply.usage.completion_tokens == 8 * len(reply.choices)
        return [choice.message.content for choice in reply.choices]

    three = texts(n=3, seed=1)
    assert (three, three[:1]) == (texts(n=3, seed=1), texts(seed=1))
    assert len({*three, *texts(n=3, seed=2)}) == 6


def test_the_client_sums_up_choices_whichever_begins_first(api, monkeypatch):
    as_written = Running.__aiter__

    async def last_first(running):
        events = [each async for each in as_written(running)]
        for each in sorted(events, key=lambda each: -each[0]):
            yield each

    monkeypatch.setattr(Running, "__aiter__", last_first)
    fields = {"n": 3, "seed": 1, "temperature": 1, "max_tokens": 8}
    streamed, whole = (
        [choice.message.content for choice in completed(api, stream, **fields).choices]
        for stream in (True, False)
    )
    assert streamed == whole


def test_best_of_keeps_the_likeliest_of_each_prompt_and_counts_all(api):
    fields = {"prompt": ["a", "b"], "temperature": 2}
    every = api.post("completions", n=4, logprobs=0, **fields).json()
    best = api.post("completions", n=2, best_of=4, **fields).json()
    ranked = sorted(
        every["choices"], key=lambda c: (c["index"] // 4, -sum(c["logprobs"]["token_logprobs"]))
    )
    assert [(c["index"], c["text"], c["logprobs"]) for c in best["choices"]] == [
        (index, c["text"], None) for index, c in enumerate(ranked[:2] + ranked[4:6])
    ]
    assert (best["usage"]["prompt_tokens"], best["usage"]["completion_tokens"]) == (2, 24)


def test_an_echo_has_offsets_into_its_text_streamed_or_not(api):
    api.use(adds_bos=True)
    fields = {"prompt": "é b ", "echo": True, "logprobs": 1, "max_tokens": 2}
    (whole,) = api.post("completions", **fields).json()["choices"]
    assert whole["text"][:4] == "é b "
    assert whole["logprobs"]["tokens"][:4] == ["<s>", "bytes:\\xc3", "bytes:\\xa9", " "]
    assert whole["logprobs"]["text_offset"] == [0, 0, 0, 1, 2, 3, 4, 5]
    *lines, last = api.post("completions", stream=True, **fields).text.split("\n\n")[:-1]
    pieces = [json.loads(line.removeprefix("data: "))["choices"][0] for line in lines]
    assert ("".join(piece["text"] for piece in pieces), last) == (whole["text"], "data: [DONE]")
    for name, values in whole["logprobs"].items():
        assert [value for piece in pieces for value in piece["logprobs"][name]] == values


def test_a_completion_is_16_tokens_unless_told(api):
    assert api.post("completions", max_tokens=None).json()["usage"]["completion_tokens"] == 16


@pytest.mark.parametrize(
    ("lacks", "route", "param", "fields"),
    [
        ("top_a", "chat/completions", "top_a", {"top_a": 0.5}),
        ("seed", "chat/completions", "seed", {}),
        ("samplers", "completions", "dry_multiplier", {"dry_multiplier": 1}),
        ("toolbox", "chat/completions", "tools", {"tools": TOOLS}),
        (
            "json_schema",
            "chat/completions",
            "response_format",
            {"response_format": {"type": "json_object"}},
        ),
        ("prompt_odds", "completions", "echo", {"echo": True, "logprobs": 1}),
    ],
)
def test_what_a_request_sets_and_the_backend_lacks_is_refused(api, lacks, route, param, fields):
    api.use(lacks=(lacks,))
    error = api.post(route, **fields).json()["error"]
    assert (error["code"], error["param"], api.requests) == ("unsupported_parameter", param, [])


@both_ways
def test_what_others_set_and_the_backend_lacks_is_a_warning(api, stream):
    def warnings(**fields):
        reply = api.chat(max_tokens=1, stream=stream, extra_body=fields)
        return getattr([*reply][-1] if stream else reply, "warnings", [])

    api.use(lacks=("min_p", "top_k", "seed", *WORKER_HOOKS), own_samplers=("dry_multiplier",))
    assert warnings(min_p=0, top_k=-1, dry_multiplier=1) == []
    api.services.extensions.enable("phrase_ban", True)
    try:
        unknown, lacking = warnings(preset="Balanced", top_q=1)
    finally:
        api.services.extensions.enable("phrase_ban", False)
    assert "top_q" in unknown
    assert "support min_p and the extension phrase_ban," in lacking


def test_a_failure_midway_is_an_error_streamed_or_not(api):
    def breaks():
        api.use(["a", "b"])
        api.engine.script[1] = 10**6
        return api

    with pytest.raises(openai.InternalServerError) as caught:
        breaks().chat()
    assert (caught.value.code, caught.value.type) == ("engine_error", "server_error")
    chunks = breaks().chat(stream=True)
    assert [next(chunks).choices[0].delta.content for _ in range(2)] == ["", "a"]
    with pytest.raises(openai.APIError, match="IndexError"):
        next(chunks)


@pytest.mark.parametrize(
    ("route", "param", "fields"),
    [
        ("chat/completions", "messages", {"messages": HI * 500}),
        ("completions", "prompt", {"prompt": [999]}),
        (
            "chat/completions",
            "response_format",
            {"response_format": {"type": "json_object", "schema": {"type": 1}}},
        ),
    ],
)
def test_what_only_the_model_can_refuse_has_the_requests_own_word(api, route, param, fields):
    response = api.post(route, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.known_fault("a prompt that is too long is cut without a word")
@both_ways
@pytest.mark.parametrize("route", ["completions", "chat/completions", "messages"])
def test_a_prompt_beyond_the_context_is_a_400_with_both_counts(api, route, stream):
    api.use(context=256)
    text = "a" * 1000  # a token each
    asked = (
        {"prompt": text} if route == "completions" else {"messages": [HI[0] | {"content": text}]}
    )
    response = api.http.post(f"/v1/{route}", json={**asked, "max_tokens": 3, "stream": stream})
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
    assert re.search(r"10\d\d tokens.* 256", error["message"])


def test_one_bad_prompt_is_a_400_and_stops_the_others(api):
    api.may_step.clear()
    response = api.post("completions", prompt=["a", "b" * 5000, "c"], stream=True)
    assert (response.status_code, response.json()["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )
    wait_until(lambda: [each.finish_reason for each in api.endings] == ["cancelled"] * 2)


def test_a_full_queue_is_a_429_and_a_client_that_leaves_makes_room(api):
    api.may_step.clear()
    streams = [api.chat(stream=True, max_tokens=2) for _ in range(LIMIT)]
    with pytest.raises(openai.RateLimitError) as caught:
        api.chat()
    assert (caught.value.code, caught.value.response.headers["Retry-After"]) == ("queue_full", "1")
    streams.pop().close()
    wait_until(lambda: api.endings)
    streams.append(api.chat(stream=True, max_tokens=2))
    api.may_step.set()
    assert [[*each][-1].choices[0].finish_reason for each in streams] == ["length"] * LIMIT
    assert (api.endings[0].finish_reason, api.endings[0].completion_tokens) == ("cancelled", 0)


def test_a_client_that_leaves_during_the_prompt_stops_its_reading(api):
    forward = api.engine.forward
    api.engine.forward = lambda runs: (api.may_step.clear(), forward(runs))[1]
    with pytest.raises(httpx2.ReadTimeout):
        api.http.post(
            "/v1/completions", json={"prompt": "a" * 4000}, timeout=httpx2.Timeout(60, read=0.2)
        )
    wait_until(lambda: api.endings)
    assert (api.endings[0].finish_reason, len(api.engine.forwards) <= 1) == ("cancelled", True)


def test_clients_that_leave_while_a_model_loads_hold_no_place(api, monkeypatch):
    monkeypatch.setattr(Library, "named", lambda _, name: model(name))
    api.site.stalled.add("slow")
    try:
        with ThreadPoolExecutor(LIMIT) as pool:
            asked = [pool.submit(api.chat, model="slow", timeout=0.3) for _ in range(LIMIT)]
        assert {type(each.exception()) for each in asked} == {openai.APITimeoutError}
        wait_until(lambda: api.post("completions", prompt=[]).status_code == 400, 20)
    finally:
        api.services.manager.cancel_load()
        api.site.stalled.clear()


def test_a_loaded_model_is_found_without_reading_the_library(api, monkeypatch):
    looks = []
    monkeypatch.setattr(Library, "named", lambda _, name: looks.append(name) or model("scripted"))
    names = ["scripted", "", "SCRIPTED", "SCRIPTED"]
    assert {api.chat(model=name, max_tokens=1).model for name in names} == {"scripted"}
    assert looks == ["SCRIPTED"]


def test_nothing_is_kept_of_a_request_however_it_ends(api):
    def kept():
        gc.collect()
        return sum(type(each) in (Place, Running, Reply) for each in gc.get_objects())

    for _ in range(5):
        api.post("completions", n=2)
        api.post("completions", prompt=["a", "b" * 5000])
        api.chat(stream=True).close()
    api.post("completions", prompt=[])  # in place of what the server holds of the last one
    wait_until(lambda: kept() <= 1, 20)

"""The HTTP backend against servers that answer oddly, or fail on cue."""

import base64
import struct
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from loaders.errors import LoadstoneError
from loaders.hooks import WorkerHooks
from loaders.protocol import (
    Accepted,
    Delta,
    Done,
    Embed,
    Generate,
    Message,
    Odds,
    Render,
    Tool,
    Toolbox,
    ToolCall,
)
from loaders.sampling import Sampling
from loaders.server_dialect import OPENAI, WORKER_HOOKS, Route, find_dialects
from loaders.settings import declared
from modules.serving.http import answer
from modules.serving.http.backend import HttpBackend
from tests.support.llama_server import free_port
from tests.support.mock_server import DONE, KEY, USAGE, MockServer, chunk, fussy, saying
from tests.support.product import wait_until

HI = Generate((Message("user", "Hi"),))
TOO_LONG = 400, {"error": {"message": "This model's maximum context length is 90. You sent 120."}}


@pytest.fixture
def serve():
    """Gives a backend, and then a server for each answer."""
    with ExitStack() as stack:

        def serve(*answers, dialect=OPENAI, context=1000):
            servers = [stack.enter_context(MockServer(each)) for each in answers]
            addresses = [f"{each.url}/v1" for each in servers]
            backend = HttpBackend(addresses, "mock", dialect, context, key=KEY)
            return stack.enter_context(closing(backend)), *servers

        yield serve


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def said(events):
    deltas = of(Delta, events)
    return "".join(each.reasoning for each in deltas), "".join(each.text for each in deltas)


def failure(events):
    with pytest.raises(LoadstoneError) as caught:
        list(events)
    return caught.value


def test_an_unknown_server_gets_every_openai_sampler_and_no_other_field(serve):
    backend, server = serve(None)
    sampling = Sampling(top_k=3, min_p=0.2, seed=5, logit_bias={"1": 2.0}, banned_tokens=(9,))
    events = list(backend.generate(replace(HI, sampling=sampling)))
    assert server.bodies == [
        {
            "model": "mock",
            "messages": [{"role": "user", "content": "Hi"}],
            "seed": 5,
            "temperature": 1,
            "top_p": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "logit_bias": {"1": 2, "9": -100},
            "stream": True,
            "stream_options": {"include_usage": True},
        }
    ]
    assert server.keys == [f"Bearer {KEY}"]
    assert [type(event) for event in events] == [Accepted, Delta, Delta, Done]
    done = events[-1]
    assert (done.finish_reason, done.prompt_tokens, done.seed, done.warnings) == ("stop", 7, 5, ())
    assert {"top_k", "min_p", "prefill", "tokenise"} <= set(backend.capabilities.lacks)


def test_every_dialect_either_sends_or_lacks_each_sampler_and_lacks_each_hook():
    assert set(WORKER_HOOKS) == {name for name in vars(WorkerHooks) if name[0] != "_"}
    dialects = find_dialects()
    assert len({each.owner for each in dialects}) == len(dialects) >= 2
    for dialect in dialects:
        assert set(declared(Sampling)) - set(dialect.lacks) <= set(dialect.samplers)
        named = " ".join(dialect.shortcomings)
        assert all(name in named for name in declared(Sampling) if name in dialect.lacks)


@pytest.mark.parametrize(
    "fields", [{"prefill": "Well"}, {"role": "user"}, {"template": "x"}, {"prompt_odds": True}]
)
def test_what_a_server_cannot_do_is_refused_and_never_sent(serve, fields):
    backend, server = serve(None)
    assert failure(backend.generate(replace(HI, **fields))).code == "unsupported_parameter"
    assert server.bodies == []


@pytest.mark.parametrize(
    "chunks",
    [
        [chunk(reasoning_content="hm"), chunk(reasoning_content="m"), chunk("\n\nFour")],
        [chunk("", reasoning="hmm"), chunk("Four", reasoning=None)],
        [*map(chunk, ["<th", "ink>\nhmm</", "think>\n\nFo", "ur"])],
        [{"choices": []}, chunk(role="assistant"), chunk([{"text": "Four"}], reasoning="hmm")],
    ],
)
def test_reasoning_is_kept_apart_however_it_comes(serve, chunks):
    backend, _ = serve([*chunks, DONE])
    assert said(backend.generate(HI)) == ("hmm", "Four")


def test_reasoning_that_the_prompt_opened_is_known_from_the_prompt(serve):
    dialect = replace(OPENAI, render=Route("/render", "messages", "prompt"))
    backend, server = serve(saying("hmm</think>", "Four"), dialect=dialect)
    server.routes["/render"] = 200, {"prompt": "Hi<think>\n"}
    assert said(backend.generate(HI)) == ("hmm", "Four")


def test_a_server_that_does_not_stream_or_count_still_answers_and_the_estimate_is_named(serve):
    backend, _ = serve((200, {"choices": [{"message": {"content": "Four \ud83d"}}]}))
    events = list(backend.generate(HI))
    assert said(events) == ("", "Four \ufffd")
    assert (events[-1].completion_tokens, events[-1].warnings) == (3, (answer.ESTIMATED,))
    assert backend.count_tokens(["", "eight ch"]) == (0, 2)
    with pytest.raises(LoadstoneError, match="does not show its tokens"):
        backend.tokenise("Hi")


def test_what_a_server_passes_over_is_told(serve):
    backend, _ = serve([chunk("plain", "content_filter"), USAGE, DONE])
    request = replace(HI, sampling=Sampling(json_schema='{"type": "object"}'), odds=0)
    *_, done = backend.generate(replace(request, toolbox=Toolbox((Tool("add"),), "required")))
    assert done.warnings == (answer.FILTERED, answer.NOT_JSON, answer.NO_CALL, answer.NO_ODDS)


def call(index, id_=None, name=None, arguments=None):
    piece = {"index": index, "id": id_, "function": {"name": name, "arguments": arguments}}
    return chunk(tool_calls=[piece])


@pytest.mark.parametrize(
    "pieces",
    [
        [call(0, "a", "add", '{"x"'), call(1, "b", "now", ""), call(0, arguments=": 1}")],
        [call(0, "a", "add", {"x": 1}), call(0, "b", "now")],
        [call(None, "a", "add"), call(None, arguments='{"x": 1}'), call(None, "b", "now", "{}")],
    ],
)
def test_calls_are_joined_from_their_pieces_and_sent_back(serve, pieces):
    backend, server = serve([*pieces, chunk(finish="stop"), USAGE, DONE])
    calls = ToolCall("a", "add", '{"x": 1}'), ToolCall("b", "now", "{}")
    earlier = Message("assistant", "", calls=calls[:1]), Message("tool", "2", call_id="a")
    toolbox = Toolbox((Tool("add"), Tool("now"), Tool("other")), "required", ("add", "now"))
    events = list(backend.generate(Generate((*HI.messages, *earlier), toolbox=toolbox)))
    assert (*of(ToolCall, events), events[-1].finish_reason) == (*calls, "tool_calls")
    (body,) = server.bodies
    assert [tool["function"]["name"] for tool in body["tools"]] == ["add", "now"]
    assert body["tool_choice"] == "required"
    assert body["messages"][1]["tool_calls"][0]["id"] == body["messages"][2]["tool_call_id"] == "a"


def test_a_call_that_is_cut_short_is_text(serve):
    backend, _ = serve([call(0, "a", "add", '{"x"'), chunk(finish="length"), USAGE, DONE])
    events = list(backend.generate(HI))
    assert (said(events), of(ToolCall, events)) == (("", 'add({"x"'), [])
    assert (events[-1].finish_reason, events[-1].warnings) == ("length", (answer.BROKEN_CALL,))


def test_an_echoed_prompt_gives_its_odds_and_is_not_taken_for_the_reply(serve):
    tops = [None, {"x": -3.0, " b": -1.0}, {"é": -0.5}]
    logprobs = {"tokens": ["a", " b", "é"], "token_logprobs": [None, -1.0, -0.5]}
    choice = {"text": "a bé", "logprobs": logprobs | {"top_logprobs": tops}}
    dialect = replace(OPENAI, echoes_odds=True, tokenise=Route("/tokenize", "prompt", "tokens"))
    backend, server = serve([{"choices": [choice]}, DONE], dialect=dialect)
    server.routes["/tokenize"] = 200, {"tokens": [4, 5]}
    events = list(backend.generate(Generate((), text="a b", odds=1, prompt_odds=True)))
    assert of(Odds, events) == [
        Odds(-1, "a", None, (), True),
        Odds(-1, " b", -1.0, (Odds(-1, " b", -1.0),), True),
        Odds(-1, "\xc3\xa9", -0.5, (Odds(-1, "\xc3\xa9", -0.5),)),
    ]
    assert (said(events), server.bodies[0]["max_tokens"]) == (("", "é"), 998)


def test_vectors_come_in_the_order_of_their_texts(serve):
    rows = [{"index": 1, "embedding": [0, 2, 1]}, {"index": 0, "embedding": [3, 4, 5]}]
    backend, _ = serve((200, {"data": rows, "usage": {"prompt_tokens": 4}}))
    (result,) = backend.embed(Embed(("a", "b"), dimensions=2))
    numbers = struct.unpack("<4f", b"".join(map(base64.b64decode, result.vectors)))
    assert (numbers, result.prompt_tokens) == (pytest.approx((0.6, 0.8, 0, 1)), 4)
    assert failure(backend.embed(Embed(("a",)))).code == "server_failed"


@pytest.mark.parametrize(
    ("refusal", "code", "words"),
    [
        (TOO_LONG, "context_length_exceeded", "90. You sent 120"),
        ([{"error": {"code": "context_length_exceeded"}}], "context_length_exceeded", "too long"),
        ((422, {"detail": [{"msg": "bad top_p"}]}), "invalid_request", "bad top_p"),
        ([{"object": "error", "message": "bad\x1b seed", "code": 400}], "invalid_request", "bad s"),
        ((401, {"error": f"{KEY[:10]}...cdef is wrong"}), "key_refused", "[key] is wrong"),
        ((500, f"Bearer {KEY}!".encode()), "server_failed", "Bearer [key]"),
        ((429, {}), "server_busy", "too busy"),
        ((502, b"<html>Bad gateway</html>"), "server_unreachable", "(HTTP 502)."),
        ((200, b"<html>", {"Content-Type": "text/html"}), "server_failed", "OpenAI API"),
        ((200, {}), "server_failed", "OpenAI API"),
        (["{not json"], "server_failed", "OpenAI API"),
        ([{"choices": [{"delta": {"content": 5}}]}], "server_failed", "OpenAI API"),
        ([[1]], "server_failed", "OpenAI API"),
        ([chunk("Hel")], "server_unreachable", "broke off"),
        ([chunk("Hel", "abort"), DONE], "server_unreachable", "broke off"),
    ],
)
def test_a_servers_error_gets_our_code_and_loses_the_key(serve, refusal, code, words):
    backend, _ = serve(refusal)
    error = failure(backend.generate(HI))
    assert error.code == code
    assert words in str(error)
    assert "marker" not in str(error)
    assert not backend.busy


def test_a_provider_that_refuses_standard_fields_loses_only_what_nobody_asked_for(serve):
    backend, server = serve(fussy)
    asked = replace(HI, sampling=Sampling(max_tokens=9))
    for requests in (4, 5):  # it is learnt once
        assert said(list(backend.generate(asked))) == ("", "Hello")
        assert (len(server.bodies), server.bodies[-1]["max_completion_tokens"]) == (requests, 9)
    for name in ("seed", "presence_penalty"):
        assert name in str(failure(backend.generate(replace(HI, sampling=Sampling(**{name: 1})))))


def test_an_error_that_quotes_the_request_costs_later_ones_nothing(serve):
    backend, server = serve(lambda body: (422, {"detail": [{"input": body}]}))
    assert failure(backend.generate(HI)).code == "invalid_request"
    server.answer = saying("Hello")
    assert list(backend.generate(HI))[-1].seed == server.bodies[-1]["seed"]


def test_a_redirect_and_a_proxy_get_no_request(serve, monkeypatch):
    with MockServer() as other:
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.setenv("http_proxy", other.url)
        backend, server = serve((307, {}, {"Location": f"{other.url}/v1/chat/completions"}))
        assert "redirects" in str(failure(backend.generate(HI)))
        assert (len(server.keys), other.keys) == (1, [])


def long_chat(turns):
    roles = ["user", "assistant"] * turns + ["user"]
    return Message("system", "Be Ivo."), *(Message(r, f"{n:<80}") for n, r in enumerate(roles))


def test_a_chat_is_trimmed_further_if_the_server_finds_it_too_long(serve):
    backend, server = serve(lambda body: TOO_LONG if len(body["messages"]) > 12 else saying("ok"))
    request = Generate(long_chat(40), trim=True)
    (accepted,) = of(Accepted, backend.generate(request))
    first, *_, last = [body["messages"] for body in server.bodies]
    assert 12 < len(first) < 32
    assert [last[0]["content"], last[1]["role"], int(last[-1]["content"])] == [
        "Be Ivo.",
        "user",
        80,
    ]
    assert accepted.dropped_messages == int(last[1]["content"])
    assert backend.render(Render(request)).prompt_tokens <= 750


def test_without_trim_only_optional_messages_give_way(serve):
    backend, server = serve(TOO_LONG)
    request = Generate((Message("system", "Lore", optional=True), *long_chat(2)))
    assert failure(backend.generate(request)).code == "context_length_exceeded"
    openings = [(len(body["messages"]), body["messages"][0]["content"]) for body in server.bodies]
    assert openings == [(6, "Lore\n\nBe Ivo."), (6, "Be Ivo.")]


def test_a_character_gets_through_a_template_that_wants_alternating_roles(serve):
    refusal = 500, {"error": {"message": "Conversation roles must alternate user/assistant"}}
    backend, server = serve(
        lambda b: saying("ok") if b["messages"][0]["role"] == "user" else refusal
    )
    turns = ("system", "Be Ivo."), ("assistant", "Hello"), ("user", "Hi"), ("system", "Be brief.")
    assert said(backend.generate(Generate(tuple(Message(*each) for each in turns)))) == ("", "ok")
    assert [[tuple(each.values()) for each in body["messages"]] for body in server.bodies] == [
        [("system", "Be Ivo."), ("assistant", "Hello"), ("user", "Hi\n\nBe brief.")],
        [("user", "Be Ivo."), ("assistant", "Hello"), ("user", "Hi\n\nBe brief.")],
    ]


@pytest.mark.parametrize("before", [[], [chunk("Hel")]])
def test_cancelling_closes_the_connection(serve, before):
    backend, server = serve([*before, threading.Event()])
    events = backend.generate(HI)
    wait_until(lambda: server.bodies)
    events.cancel()
    events.cancel()
    assert [done.finish_reason for done in of(Done, events)] == ["cancelled"]
    assert wait_until(lambda: server.leavers)
    assert not backend.busy


def test_closing_ends_every_request_and_its_thread(serve):
    before = set(threading.enumerate())
    backend, server = serve([threading.Event()])
    (thread,) = (each for each in set(threading.enumerate()) - before if "_run" in each.name)
    events = backend.generate(HI)
    wait_until(lambda: server.bodies)
    backend.close()
    assert failure(events).code == failure(backend.generate(HI)).code == "model_unloaded"
    assert wait_until(lambda: server.leavers and not thread.is_alive())


@pytest.mark.parametrize(
    "fault", [(503, {}), (500, {}), (429, {}), [], [chunk(role="assistant")], [{"error": "oom"}]]
)
def test_a_failure_before_the_first_token_goes_to_another_replica(serve, fault):
    backend, *_ = serve(fault, None)
    events = list(backend.generate(HI))
    assert (said(events), len(of(Accepted, events))) == (("", "Hello there"), 1)


@pytest.mark.parametrize(
    "fault", [[chunk("Hel")], [chunk(reasoning="hm")], [call(0, "a", "add")], (400, {}), TOO_LONG]
)
def test_neither_a_begun_reply_nor_a_faulty_request_is_tried_elsewhere(serve, fault):
    backend, first, second = serve(fault, None)
    failure(backend.generate(HI))
    assert (len(first.bodies), second.bodies) == (1, [])


def test_when_no_replica_is_there_each_is_named():
    hosts = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    with closing(HttpBackend([f"http://{h}/v1" for h in hosts], "mock", OPENAI, 99)) as backend:
        error = failure(backend.generate(HI))
    assert error.code == "server_unreachable"
    assert all(f"{host} cannot be reached" in str(error) for host in hosts)


def test_hundreds_run_at_once_spread_evenly_and_each_gets_its_own_text(serve):
    gate = threading.Event()
    backend, *servers = serve(*[lambda body: [gate, *saying(body["messages"][0]["content"])]] * 3)
    running = [backend.generate(Generate((Message("user", str(n)),))) for n in range(300)]
    wait_until(lambda: sum(len(server.bodies) for server in servers) == 300)
    gate.set()
    assert [len(server.bodies) for server in servers] == [100] * 3
    assert [said(events)[1] for events in running] == [*map(str, range(300))]

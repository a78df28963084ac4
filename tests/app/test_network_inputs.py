"""Damaged and outsized input from clients, from remote servers and from the hub."""

import json
import math
import traceback
from contextlib import closing
from dataclasses import asdict

import pytest
from hypothesis import example, given
from starlette.datastructures import Headers

from loaders.errors import LoadstoneError
from loaders.protocol import Embed, Generate, Message
from loaders.server_dialect import OPENAI
from modules.api.bodies import MOST_FIELDS, MOST_MESSAGES, MOST_TOOLS
from modules.api.site import Site, is_foreign
from modules.json_bodies import MOST_VALUES, parse_body
from modules.library import hub as hub_module
from modules.library.address import Address, parse_address
from modules.library.hub import Hub
from modules.library.remote_addresses import host_of, parse_addresses
from modules.library.remote_models import Remote, read_remote
from modules.serving.http import replica
from modules.serving.http.backend import HttpBackend
from modules.serving.http.calls import MOST_CALLS
from modules.serving.http.discovery import discover
from tests.support.damage import (
    damaged_bytes,
    damaged_documents,
    read_or_refused,
    refusal_under_cap,
)
from tests.support.mock_server import DONE, KEY, USAGE, MockServer, chunk, saying
from tests.support.scripted_api import HI, scripted_api

ASKED = Generate((Message("user", "Hi"),), odds=1)
STREAM = {"Content-Type": "text/event-stream"}
CALL = {"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}}
TOKEN = {"token": "Hi", "bytes": [72, 105], "logprob": -1.0, "id": 3}
ODDS = {"content": [TOKEN | {"top_logprobs": [TOKEN]}]}
OLD_ODDS = {"tokens": ["Hi"], "token_logprobs": [-1.0], "top_logprobs": [{"Hi": -1.0}]}
CHUNKS = [
    chunk("Hi", reasoning_content="Hm") | {"warnings": ["Mind"]},
    {"choices": [{"text": "Hi", "logprobs": ODDS}]},
    {"choices": [{"text": "Hi", "logprobs": OLD_ODDS, "stop_reason": "."}]},
    chunk(finish="tool_calls", tool_calls=[CALL]),
    USAGE,
]
TREE = "/api/models/o/m/tree/main?recursive=true&expand=false"
ENTRY = {"type": "file", "path": "a", "size": 1, "oid": "0a"}
LARGE_ENTRY = ENTRY | {"lfs": {"size": 1, "oid": "0b", "pointerSize": 1}}


def texts(*samples):
    damaged = damaged_bytes(*map(str.encode, samples))
    return damaged.map(lambda data: data.decode(errors="surrogateescape"))


def streamed(chunks):
    events = [*map(json.dumps, chunks if isinstance(chunks, list) else [chunks]), DONE]
    return "".join(f"data: {event}\n\n" for event in events).encode()


@pytest.fixture(scope="module")
def server():
    with MockServer() as server:
        yield server


@pytest.fixture(scope="module")
def backend(server):
    with closing(HttpBackend([f"{server.url}/v1"], "mock", OPENAI, 1000, key=KEY)) as backend:
        yield backend


def events_or_refused(events):
    """The backend passes on any exception, so ours are told from the others by their code."""
    try:
        return list(events)
    except LoadstoneError as error:
        refusal = error
    assert "The request to the server failed" not in str(refusal)
    return []


@pytest.mark.parser
@given(damaged_bytes(*(json.dumps({"a": HI, "b": 1.5}).encode(e) for e in ("utf-8", "utf-16"))))
@example(b'{"a": 1e999, "\\ud800": 1}')
def test_a_body_that_is_taken_can_be_written_again(data):
    json.dumps(read_or_refused(parse_body, data), ensure_ascii=False, allow_nan=False).encode()


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("""b'{"a": [' + b'[],' * 20_000_000 + b'0]}'""", "2,000,000 values"),
        ("b'[' * 1_000_000", "100 deep"),
    ],
)
def test_an_outsized_body_is_refused_within_the_caps(body, limit):
    code = f"from modules.json_bodies import parse_body; parse_body({body})"
    assert limit in refusal_under_cap(code)


def test_commas_in_a_text_are_not_counted_as_values():
    body = {"prompt": '\\",' * (MOST_VALUES + 1)}
    assert parse_body(json.dumps(body).encode()) == body


def test_counts_in_a_request_have_limits(tmp_path):
    tools = [{"name": "f", "input_schema": {}}] * (MOST_TOOLS + 1)
    with scripted_api(tmp_path) as api:
        for route, limit, fields in (
            ("messages", MOST_MESSAGES, {"messages": HI * (MOST_MESSAGES + 1)}),
            ("messages", MOST_TOOLS, {"messages": HI, "tools": tools}),
            ("chat/completions", MOST_TOOLS, {"tools": tools}),
            ("completions", MOST_FIELDS, dict.fromkeys(map(str, range(MOST_FIELDS)), 1)),
        ):
            answer = api.post(route, **fields)
            assert (answer.status_code, str(limit) in answer.text.replace(",", "")) == (400, True)


@pytest.mark.parser
@given(texts("localhost:7860", "[::1]:80", "127.0.0.1"))
def test_only_a_loopback_name_is_answered_to_and_only_its_own_page(text):
    host = text.encode(errors="surrogateescape")
    headers = Headers(raw=[(b"host", host), (b"origin", b"http://other.test")])
    name = host.lower().rstrip(b"0123456789").removesuffix(b":") if b":" in host else host.lower()
    is_loopback = name.removesuffix(b".") in (b"localhost", b"[::1]", b"127.0.0.1")
    assert is_loopback or not Site().answers_to(headers)
    assert is_foreign(headers)


@pytest.mark.parser
@given(texts("o/m:4.0bpw", "https://hf.co/o/m/blob/a%2Fb/m.gguf?show_file_info=a.gguf"))
@example("o/m:a:b")
@example("o/m:\ud800")
@example("https://hf.co/o/m:a/tree/main")
def test_a_hub_address_survives_being_stored(text):
    if address := read_or_refused(parse_address, text):
        assert Address.from_key(address.key.encode().decode()) == address


@pytest.mark.parser
@given(texts("http://localhost:8080/v1/chat/completions, [::1]:80", "https://box.test/v1beta/x"))
def test_a_servers_address_reads_the_same_again_and_holds_no_login(text):
    for address in read_or_refused(parse_addresses, text) or ():
        assert parse_addresses(address) == (address,)
        assert "@" not in host_of(address)


@pytest.mark.parser
@given(damaged_documents(asdict(Remote(("http://localhost:1/v1",), "m", key=KEY, context=99))))
def test_a_damaged_entry_is_read_or_named(tmp_path, document):
    (path := tmp_path / "box.json").write_text(json.dumps(document))
    if remote := read_or_refused(read_remote, path):
        json.dumps(asdict(remote), ensure_ascii=False).encode()


@pytest.mark.parser
@given(damaged_bytes(streamed(CHUNKS)) | damaged_documents(CHUNKS).map(streamed))
@example(streamed([chunk(finish="stop", tool_calls=[CALL | {"id": "\ud800"}])]))
@example(streamed([chunk("Hi"), chunk("Ho"), {"usage": {"completion_tokens": 10**400}}]))
def test_a_damaged_stream_gives_events_that_can_be_sent_on_or_our_error(server, backend, data):
    server.answer = 200, data, STREAM
    for event in events_or_refused(backend.generate(ASKED)):
        json.dumps(asdict(event), ensure_ascii=False, allow_nan=False).encode()


@pytest.mark.parser
@given(damaged_documents({"data": [{"index": 0, "embedding": [0.5]}], "usage": USAGE["usage"]}))
@example({"data": [{"embedding": [math.nan]}]})
def test_damaged_vectors_are_finite_or_refused(server, backend, document):
    server.answer = 200, document
    for event in events_or_refused(backend.embed(Embed(("a",)))):
        assert "AADAfw==" not in event.vectors  # NaN
        assert 0 <= event.prompt_tokens < 2**63


@pytest.mark.parser
@given(damaged_documents({"data": [{"id": "m", "owned_by": "vllm", "meta": {"n_ctx": 512}}]}))
def test_a_damaged_list_of_models_is_read_or_refused(server, document):
    server.routes["/v1/models"] = 200, document
    if found := read_or_refused(discover, Remote((f"{server.url}/v1",), "")):
        assert found.model.isprintable()


@pytest.mark.parametrize(
    ("answer", "limit"),
    [
        (saying(*["a" * 2**16] * 17), "1 MiB"),
        (saying("a" * 2**21), "1 MiB"),
        ((200, chunk("a" * 2**20)), "1 MiB"),
        ((200, [[]] * 10_000), "10,000 values"),
        ([chunk(tool_calls=[{"index": n} for n in range(MOST_CALLS + 1)])], "1,024 tool calls"),
    ],
)
def test_a_server_that_sends_too_much_is_cut_off(server, backend, monkeypatch, answer, limit):
    monkeypatch.setattr(replica, "LARGEST_ANSWER", 2**20)
    monkeypatch.setattr(replica, "MOST_VALUES", 10_000)
    server.answer = answer
    with pytest.raises(LoadstoneError, match=f"sent more than {limit}"):
        list(backend.generate(ASKED))


def test_an_address_that_cannot_be_sent_is_our_error(server):
    with pytest.raises(LoadstoneError, match="cannot be used"):
        discover(Remote(parse_addresses(f"{server.url}/{'a' * 2**16}"), ""))


@pytest.mark.parser
@given(damaged_documents([ENTRY, LARGE_ENTRY]))
@example(b"<html>")
def test_a_hubs_damaged_list_of_files_is_read_or_refused(server, document):
    server.routes[TREE] = 200, document
    for file in (read_or_refused(Hub(server.url).files, Address("o/m")) or {}).values():
        assert file.size >= 0
        (file.name + file.digest).encode()


def test_a_hubs_list_of_files_has_an_end(server, monkeypatch):
    monkeypatch.setattr(hub_module, "MOST_FILES", 3)
    server.routes[TREE] = 200, [ENTRY], {"Link": f'<{server.url}{TREE}>; rel="next"'}
    with pytest.raises(LoadstoneError, match="more than 3 files"):
        Hub(server.url).files(Address("o/m"))


@pytest.mark.parametrize(("login", "shown"), [("", f"Bearer {KEY}"), ("a:b%40@", "Basic YTpiQA==")])
def test_what_signs_in_to_the_hub_does_not_follow_its_redirect(server, login, shown):
    with MockServer() as store:
        store.routes["/a"], server.routes[TREE] = (200, b"a"), (200, [ENTRY])
        server.routes["/o/m/resolve/main/a"] = 302, b"", {"Location": f"{store.url}/a"}
        hub = Hub(server.url.replace("//", f"//{login}"), KEY)
        assert hub.read_start(hub.files(Address("o/m"))["a"], 1) == b"a"
    assert (server.keys[-2:], store.keys) == ([shown] * 2, [None])


@pytest.mark.parametrize("token", [KEY, f"{KEY}\u200b", f"{KEY}\nmore"])
def test_no_traceback_shows_the_hubs_token(server, token):
    server.routes[TREE] = 400, {"error": f"{KEY} is wrong"}
    with pytest.raises(LoadstoneError) as caught:
        Hub(server.url, token).files(Address("o/m"))
    assert KEY not in "".join(traceback.format_exception(caught.value))

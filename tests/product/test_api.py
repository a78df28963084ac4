import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil
import pytest

from tests.support.product import SMALL, Server, wait_until

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
ENDLESS = {"frequency_penalty": -5, "temperature": 0, "max_tokens": 5000}


@pytest.fixture(scope="module")
def server(small_model, tiny_llama, tmp_path_factory):
    folders = ("--model-dir", small_model.parent.parent, "--model-dir", tiny_llama.parent)
    with Server("--model", SMALL, *folders, data=tmp_path_factory.mktemp("data")) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


@pytest.fixture
def ask(client):
    def create(**fields):
        usual = {"model": SMALL, "messages": FRANCE, "temperature": 0, "max_tokens": 12}
        return client.chat.completions.create(**usual | fields)

    return create


def text_of(completion):
    return completion.choices[0].message.content


def test_health_and_the_model_list(server, client):
    assert server.http.get("/health").json() == {
        "status": "ok",
        "model": SMALL,
        "model_state": "ready",
    }
    names = [model.id for model in client.models.list()]
    assert (names[0], names.count(SMALL), "tiny-llama" in names) == (SMALL, 1, True)


def test_streamed_and_whole_replies_agree(ask):
    whole = ask()
    *chunks, last = ask(stream=True, stream_options={"include_usage": True})
    assert "Paris" in text_of(whole)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text_of(whole)
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert (whole.usage.prompt_tokens, last.usage.total_tokens) == (37, whole.usage.total_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens == 36


def test_a_seed_repeats_and_samplers_are_extra_fields(ask):
    first, again, other = (text_of(ask(temperature=3, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert text_of(ask(temperature=3, extra_body={"top_k": 1})) == text_of(ask())


def test_a_stop_string(ask):
    reply = ask(stop="Paris")
    assert (text_of(reply), reply.choices[0].finish_reason) == ("The capital of France is ", "stop")


def test_other_shapes_of_message_make_the_same_prompt(ask):
    def chat(role, nothing, question):
        turns = [(role, "Be brief"), ("user", "Hi"), ("assistant", nothing), ("user", question)]
        reply = ask(messages=[{"role": role, "content": content} for role, content in turns])
        return reply.usage.prompt_tokens, text_of(reply)

    assert chat("developer", None, [{"type": "text", "text": "Why?"}]) == chat("system", "", "Why?")


def test_concurrent_requests_each_get_their_own_answer(ask):
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}

    def answer(country):
        return text_of(
            ask(messages=[{"role": "user", "content": f"What is the capital of {country}?"}])
        )

    with ThreadPoolExecutor(12) as pool:
        for capital, text in zip(
            [*capitals.values()] * 3, pool.map(answer, [*capitals] * 3), strict=True
        ):
            assert capital in text


@pytest.mark.parametrize("stream", [False, True])
def test_an_overlong_prompt_is_a_400_with_both_counts(ask, stream):
    with pytest.raises(openai.BadRequestError, match=r"90\d\d tokens.* 8192") as caught:
        ask(messages=[{"role": "user", "content": " word" * 9000}], stream=stream)
    assert caught.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "text parts"),
        ({"temperature": "hot"}, "temperature"),
        ({"n": 2}, "n is not supported"),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"preset": "../marker"}, "no preset"),
        ({"stream": "yes"}, "stream"),
    ],
)
def test_a_bad_field_is_refused_by_name(server, fields, named):
    response = server.chat("Hi", **fields)
    assert response.status_code == 400
    assert named in response.json()["error"]["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff\xfe\xfd"])
def test_a_body_that_is_no_json_object(server, body):
    assert server.http.post("/v1/chat/completions", content=body).status_code == 400


@pytest.mark.parametrize("stream", [False, True])
def test_the_model_stops_when_the_client_leaves(server, ask, stream):
    (worker,) = psutil.Process(server.process.pid).children()
    if stream:
        with ask(stream=True, **ENDLESS) as chunks:
            next(chunks), next(chunks)
    else:
        with pytest.raises(openai.APITimeoutError):
            ask(timeout=1, **ENDLESS)
    wait_until(lambda: worker.cpu_percent(0.3) == 0, 20)
    assert "Paris" in text_of(ask())


def test_a_library_name_loads_that_model_and_any_other_gets_the_loaded_one(ask):
    assert [ask(model=name).model for name in ("tiny-llama", "gpt-4o", SMALL)] == [
        "tiny-llama",
        "tiny-llama",
        SMALL,
    ]


@pytest.mark.parametrize("path", ["/", "/health", "/v1/chat/completions", "/gradio_api/queue/join"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.test"},
        {"Host": "localhost.other.test"},
        {"Origin": "https://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
    ],
)
def test_the_guard_covers_the_page_and_the_api(server, path, headers):
    for method in ("GET", "POST", "OPTIONS"):
        response = server.http.request(method, path, headers=headers)
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers


def test_an_unknown_route_has_openais_shape(server):
    assert server.http.get("/v1/chat/completions").json()["error"]["code"] == "unknown_route"


def test_no_file_is_served_or_fetched(server, hub, tmp_path):
    (tmp_path / "marker.txt").write_text("marker")
    hub.add("o/m", {"a": b"marker"})
    for target in (tmp_path / "marker.txt", f"{hub.url}/o/m/resolve/main/a"):
        assert server.http.get(f"/gradio_api/file={target}").status_code == 403
    assert hub.fetches == []


def test_the_app_is_small_listens_on_loopback_and_holds_no_model_library(server, ask):
    ask()
    server.http.get("/")
    app = psutil.Process(server.process.pid)
    assert app.memory_info().rss < 400 * 2**20
    sockets = app.net_connections()
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
    if hasattr(app, "memory_maps"):
        libraries = {Path(region.path).name for region in app.memory_maps()}
        assert not [name for name in libraries if name.startswith(("libtorch", "libllama"))]


def test_with_no_model_the_api_says_what_to_do(tmp_path):
    with Server(data=tmp_path) as server:
        response = server.chat("Hi")
        assert (response.status_code, response.json()["error"]["code"]) == (503, "no_model")
        assert server.model_state() == "empty"


def test_a_killed_app_leaves_no_worker_and_frees_its_port(tiny_llama, tmp_path):
    with Server("--model", tiny_llama, data=tmp_path) as server:
        (worker,) = psutil.Process(server.process.pid).children()
        server.process.kill()
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 20)
        socket.create_server(("127.0.0.1", int(server.port))).close()

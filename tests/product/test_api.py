import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil
import pydantic
import pytest

from tests.support.processes import is_alive
from tests.support.product import SMALL, Server, wait_until

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
ENDLESS = {"frequency_penalty": -5, "temperature": 0, "max_tokens": 5000}
STORY = "Zoë saw a 🦊 in Paris, the capital of"
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's word for plain completions


class Weather(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=12)


@pytest.fixture(scope="module")
def server(small_model, tiny_llama, tmp_path_factory):
    folders = ("--model-dir", small_model.parent.parent, "--model-dir", tiny_llama.parent)
    with Server("--model", SMALL, *folders, data=tmp_path_factory.mktemp("data")) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def client(server):
    strict = {"max_retries": 0, "_strict_response_validation": True}
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", **strict)


@pytest.fixture
def complete(client):
    """Not strict: the package's types have no room for the nulls that OpenAI itself sends here."""
    lenient = openai.OpenAI(base_url=client.base_url, api_key="unused", max_retries=0)
    return lambda **fields: lenient.completions.create(model=SMALL, temperature=0, **fields)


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
    assert client.models.retrieve(SMALL).max_model_len == 8192
    assert client.models.retrieve("tiny-llama").id == "tiny-llama"
    with pytest.raises(openai.NotFoundError, match="Did you mean tiny-llama"):
        client.models.retrieve("tiny-lama")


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


def test_choices_have_the_models_own_logprobs_streamed_or_not(client, ask):
    fields = {"n": 2, "seed": 1, "temperature": 2, "logprobs": True, "top_logprobs": 3}
    whole = ask(**fields, max_tokens=6)
    with client.chat.completions.stream(model=SMALL, messages=FRANCE, max_tokens=6, **fields) as s:
        streamed = s.until_done().current_completion_snapshot
    for reply in (whole, streamed):
        texts = [choice.message.content for choice in reply.choices]
        assert texts[0] != texts[1]
        for text, choice in zip(texts, reply.choices, strict=True):
            assert b"".join(bytes(each.bytes) for each in choice.logprobs.content).decode() == text
            best = choice.logprobs.content[0].top_logprobs[0]
            assert (best.token, best.logprob > -0.7) == ("The", True)  # not flattened by the heat


def test_a_forced_call_is_parsed_streamed_or_not_and_its_result_is_read(client):
    tools = [openai.pydantic_function_tool(Weather)]
    asked = [{"role": "user", "content": "What is the weather in Paris?"}]
    fields = {"model": SMALL, "temperature": 0, "max_tokens": 40, "tools": tools}
    forced = {
        "messages": asked,
        "tool_choice": {"type": "function", "function": {"name": "Weather"}},
    }
    whole = client.chat.completions.parse(**fields, **forced)
    with client.chat.completions.stream(**fields, **forced) as stream:
        streamed = stream.get_final_completion()
    for (choice,) in (whole.choices, streamed.choices):
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.parsed_arguments.city) == (
            "tool_calls",
            "Paris",
        )
    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 17 degrees and raining."}
    after = [*asked, choice.message, result]
    assert "17" in text_of(
        client.chat.completions.create(**fields, messages=after, tool_choice="none")
    )


def test_a_streamed_answer_is_parsed_into_its_class(client):
    fields = {"messages": FRANCE, "response_format": Weather, "temperature": 0}
    with client.chat.completions.stream(model=SMALL, **fields) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.parsed == Weather(**json.loads(message.content))


def test_a_completion_takes_texts_or_ids_streamed_or_not(server, client, complete):
    texts = ["The capital of France is", "1, 2, 3,"]
    ids = [server.http.post("/manage/tokenise", json={"text": t}).json()["tokens"] for t in texts]
    whole = client.completions.create(model=SMALL, prompt=texts, temperature=0, max_tokens=2)
    assert [choice.text for choice in whole.choices] == [" Paris.", " 4"]
    assert whole.usage.prompt_tokens == sum(map(len, ids))
    streamed = ["", ""]
    for chunk in complete(prompt=ids, max_tokens=2, echo=True, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == ["The capital of France is Paris.", "1, 2, 3, 4"]


def test_an_echo_scores_a_text_as_it_was_scored_when_written(complete):
    written = complete(prompt=STORY, max_tokens=3, logprobs=1).choices[0]
    reply = complete(prompt=STORY + written.text, max_tokens=0, echo=True, logprobs=1)
    (choice,), odds = reply.choices, reply.choices[0].logprobs
    assert (choice.text, reply.usage.completion_tokens) == (STORY + written.text, 0)
    assert (len(odds.tokens), odds.token_logprobs[0]) == (reply.usage.prompt_tokens, None)
    assert (odds.tokens[-3], odds.text_offset[-3]) == (" France", len(STORY))
    assert odds.token_logprobs[-3:] == pytest.approx(written.logprobs.token_logprobs, abs=0.05)
    assert [max(each, key=each.get) for each in odds.top_logprobs[-3:]] == odds.tokens[-3:]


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


def test_a_preset_is_a_name_and_never_a_path(server):
    response = server.chat("Hi", preset="../marker")
    assert (response.status_code, "no preset" in response.text) == (400, True)


@pytest.mark.known_fault("the model writes on after its client has left")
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


def test_a_library_name_loads_that_model_and_any_other_gets_the_users_own(ask):
    assert [ask(model=name).model for name in ("tiny-llama", "gpt-4o")] == ["tiny-llama", SMALL]


@pytest.mark.known_fault("DNS rebinding lets a web page call the local API")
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
def test_with_no_key_the_guard_still_covers_the_page_and_the_api(server, path, headers):
    for method in ("GET", "POST", "OPTIONS"):
        response = server.http.request(method, path, headers=headers)
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers


def test_an_unknown_route_has_openais_shape(server):
    assert server.http.get("/v1/chat/completions").json()["error"]["code"] == "unknown_route"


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
    with Server("--no-ui", data=tmp_path) as server:
        response = server.chat("Hi")
        assert (response.status_code, response.json()["error"]["code"]) == (503, "no_model")
        assert server.model_state() == "empty"


def test_a_killed_app_leaves_no_worker_and_frees_its_port(tiny_llama, tmp_path):
    with Server("--no-ui", "--model", tiny_llama, data=tmp_path) as server:
        (worker,) = psutil.Process(server.process.pid).children()
        server.process.kill()
        server.process.wait()  # the worker can be gone before the system has closed the app's port
        wait_until(lambda: not is_alive(worker), 20)
        socket.create_server(("127.0.0.1", int(server.port))).close()

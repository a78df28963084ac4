"""/v1/messages through Anthropic's own client, on a real model."""

import anthropic
import pydantic
import pytest

from tests.support.product import Server

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
COUNTING = [
    {"role": "user", "content": "Count from 1 to 9."},
    {"role": "assistant", "content": "1, 2, 3,"},
]
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "A city's weather.", "input_schema": CITY}
CLOCK = {"name": "clock", "input_schema": {"type": "object", "properties": {}}}
CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def client(small_model, tmp_path_factory):
    flags = "--no-ui", "--model", small_model, "--ctx-size", 1024, "--api-key", "secret"
    with Server(*flags, data=tmp_path_factory.mktemp("data")) as server:
        options = {"max_retries": 0, "_strict_response_validation": True}
        with anthropic.Anthropic(base_url=server.url, api_key="secret", **options) as client:
            yield client


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    def ask(messages=QUESTION, max_tokens=12, extra=None, **fields):
        fields |= {"model": "claude", "messages": messages, "max_tokens": max_tokens}
        fields["extra_body"] = {"temperature": 0} | (extra or {})
        if request.param == "whole":
            return client.messages.create(**fields)
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return ask


def test_it_answers_and_says_which_model_did(ask):
    reply = ask(metadata={"user_id": "someone"})
    assert [(b.type, b.text) for b in reply.content] == [
        ("text", "The capital of France is Paris.")
    ]
    assert (reply.model, reply.role) == ("SmolLM2-135M-Instruct", "assistant")
    assert (reply.stop_reason, reply.stop_sequence, reply.usage.output_tokens) == (
        "end_turn",
        None,
        8,
    )


def test_it_goes_on_from_a_last_assistant_turn_until_a_stop_sequence_or_the_limit(ask):
    reply = ask(COUNTING, stop_sequences=["never", " 5"])
    assert reply.content[0].text == " 4,"
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", " 5")
    reply = ask(COUNTING, max_tokens=2)
    assert (reply.content[0].text, reply.stop_reason) == (" 4", "max_tokens")


def test_a_forced_call_is_valid_and_its_result_goes_back(ask, client):
    question = [{"role": "user", "content": "How is the weather in Paris?"}]
    tools = {"tools": [CLOCK, WEATHER], "tool_choice": {"type": "tool", "name": "weather"}}
    reply = ask(question, 60, **tools)
    (call,) = reply.content
    assert (call.name, call.input, reply.stop_reason) == ("weather", {"city": "Paris"}, "tool_use")
    count = client.messages.count_tokens(model="claude", messages=question, **tools)
    assert count.input_tokens == reply.usage.input_tokens

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is 17 degrees."}
    turns = [
        *question,
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": "The temperature in Paris is"},
    ]
    reply = ask(turns, 4, tools=tools["tools"], tool_choice={"type": "none"})
    assert "17" in reply.content[0].text


def test_any_gives_one_call_when_parallel_ones_are_off(client):
    choice = {"type": "any", "disable_parallel_tool_use": True}
    reply = client.messages.create(
        model="claude", messages=QUESTION, max_tokens=60, tools=[CLOCK], tool_choice=choice
    )
    assert [(block.name, block.input) for block in reply.content] == [("clock", {})]


def test_structured_output_parses(client):
    class Answer(pydantic.BaseModel):
        is_in_europe: bool

    fields = {"output_format": Answer, "extra_body": {"temperature": 0}}
    reply = client.messages.parse(model="claude", messages=QUESTION, max_tokens=30, **fields)
    assert isinstance(reply.parsed_output, Answer)


def test_the_count_is_the_usage_which_shows_reuse_to_those_who_ask_for_caching(ask, client):
    system = [{"type": "text", "text": "Be brief.", **CACHED}]
    count = client.messages.count_tokens(model="claude", messages=QUESTION, system=system)
    assert ask(max_tokens=0, system=system).usage.output_tokens == 0
    usage = ask(max_tokens=1, system=system).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, count.input_tokens - 1)
    usage = ask(max_tokens=1, system="Be brief.").usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (count.input_tokens, 0)


def test_our_samplers_are_extra_fields(ask):
    assert ask(extra={"regex": "Lyon|Nice"}).content[0].text in ("Lyon", "Nice")


def test_a_prompt_that_is_too_long_is_refused_with_both_counts(ask, client):
    long = [{"role": "user", "content": "word " * 2000}]
    count = client.messages.count_tokens(model="claude", messages=long).input_tokens
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as raised:
        ask(long)
    error = raised.value.body["error"]
    assert (raised.value.body["type"], error["type"]) == ("error", "invalid_request_error")
    assert str(count) in error["message"].replace(",", "")
    assert "1024" in error["message"].replace(",", "")


def test_a_wrong_key_is_an_authentication_error(client):
    with pytest.raises(anthropic.AuthenticationError) as raised:
        client.with_options(api_key="wrong").messages.count_tokens(model="a", messages=QUESTION)
    assert raised.value.body["error"]["type"] == "authentication_error"


def test_the_models_are_listed_in_its_shape(client):
    (model,) = client.models.list()
    assert (model.id, model.type) == ("SmolLM2-135M-Instruct", "model")
    assert client.models.retrieve(model.id) == model
    with pytest.raises(anthropic.NotFoundError):
        client.models.retrieve("absent")

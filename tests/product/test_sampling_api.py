"""Samplers and constraints with a real model, through OpenAI's client, on both usual loaders."""

import json
import re

import openai
import pydantic
import pytest

from tests.support.product import SMALL, Server

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
PARIS = 7042  # " Paris"


class Capital(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    is_large: bool


@pytest.fixture(scope="module", params=["llama.cpp", "transformers"])
def chat(request, small_model, tmp_path_factory):
    data = tmp_path_factory.getbasetemp() / "sampling"
    flags = ("--model-dir", small_model.parent.parent, "--loader", request.param)
    with Server("--model", SMALL, *flags, "--ctx-size", 512, data=data) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)
        yield client.chat.completions
    assert "Traceback" not in server.log


def answer(chat, **fields):
    usual = {"temperature": 0, "max_tokens": 10}
    reply = chat.create(model=SMALL, messages=FRANCE, extra_body=usual | fields)
    return reply.choices[0].message.content


def test_a_schema_gives_an_object_of_that_shape(chat):
    reply = chat.parse(model=SMALL, messages=FRANCE, response_format=Capital, temperature=0)
    assert "Paris" in reply.choices[0].message.parsed.city


def test_json_mode_gives_an_object(chat):
    # Left alone, so small a model may never close it.
    fields = {"response_format": {"type": "json_object"}, "logit_bias": {"109": 100}}
    assert isinstance(json.loads(answer(chat, **fields)), dict)


def test_a_regex_holds_against_wild_samplers(chat):
    wild = {"temperature": 5, "top_k": 3, "xtc_probability": 1, "dry_multiplier": 2, "seed": 1}
    pattern = "[A-Z][a-z]{2,5}, [0-9]{2}"
    assert re.fullmatch(pattern, answer(chat, regex=pattern, **wild))


def test_the_model_still_chooses_within_a_grammar(chat):
    grammar = 'root ::= "The capital is " city "."\ncity ::= "Lyon" | "Paris" | "Rome"'
    assert answer(chat, grammar=grammar) == "The capital is Paris."


def test_a_bias_or_a_ban_changes_the_answer(chat):
    biased = answer(chat, logit_bias={PARIS: -100})
    assert " Paris" in answer(chat)
    assert " Paris" not in biased
    assert answer(chat, banned_tokens=[PARIS]) == biased


@pytest.mark.parametrize(
    "fields",
    [
        {"regex": "(", "stream": True},
        {"logit_bias": {"49152": 1}},
        {"sampler_priority": "dry, top_q"},
        {"regex": "a", "response_format": {"type": "json_object"}},
    ],
)
def test_a_mistake_is_a_400_that_names_the_field(chat, fields):
    with pytest.raises(openai.BadRequestError, match=next(iter(fields))):
        answer(chat, **fields)

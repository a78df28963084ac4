"""Every field that OpenAI's package documents works, is a mere label, or is refused by name."""

import json
import re
import typing

import pytest
import typing_extensions
from hypothesis import given
from hypothesis import strategies as st
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params

from loaders.sampling import Sampling
from loaders.settings import declared
from modules.api.routes import create_api
from tests.support.scripted_api import HI, scripted_api

CHAT, TEXT = "chat/completions", "completions"
SCHEMA = {"type": "object", "properties": {"a": {"type": "null"}}}
F, G = ({"type": "function", "function": {"name": name}} for name in "fg")
CALL = {"name": "f", "arguments": '{"a": 1}'}
SHAPE = {"name": "n", "description": "d", "strict": True, "schema": SCHEMA}


def says(**message):
    return {"messages": [*HI, {"role": "assistant", **message}, *HI]}


def shows(kind, **part):
    return {"messages": [{"role": "user", "content": [{"type": kind, **part}]}]}


def answers(result, **message):
    return {"messages": [*HI, {"role": "assistant", **message}, {"content": "2", **result}]}


# Each changes what the model is asked or what comes back, in a way of its own.
BOTH_WORK = [
    *({"frequency_penalty": 1}, {"presence_penalty": 1}, {"logit_bias": {"97": 1}}, {"n": 2}),
    *({"max_tokens": 2}, {"max_tokens": 0}, {"seed": 2}, {"seed": -2}, {"stop": "a"}),
    *({"temperature": 2}, {"top_p": 0.5}, {"stream": True}),
    {"stream": True, "stream_options": {"include_usage": True}},
]
WORK = {
    TEXT: [
        *BOTH_WORK,
        *({"prompt": each} for each in ("a", ["a", "b"], [97], [[97], [98]], None)),
        *({"best_of": 2}, {"echo": True}, {"logprobs": 0}, {"logprobs": 0, "echo": True}),
    ],
    CHAT: [
        *BOTH_WORK,
        *({"max_completion_tokens": 1, "max_tokens": None}, {"reasoning_effort": "low"}),
        *({"logprobs": True}, {"logprobs": True, "top_logprobs": 1}),
        *({"store": True}, {"response_format": {"type": "json_object"}}),
        {"response_format": {"type": "json_schema", "json_schema": SHAPE}},
        *({"tools": [F, G], "tool_choice": each} for each in ("auto", "none", "required", F, G)),
        *(
            {"tools": [F, G], "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
            for allowed in ({"mode": "auto", "tools": [F]}, {"mode": "required", "tools": [F]})
        ),
        {"tools": [F, G], "parallel_tool_calls": False},
        *(
            {"tools": [{"type": "function", "function": {"name": "f", **more}}]}
            for more in ({}, {"description": "d"}, {"parameters": SCHEMA}, {"strict": True})
        ),
        {"functions": [{"name": "f", "description": "d", "parameters": SCHEMA}]},
        *({"functions": [{"name": "f"}], "function_call": c} for c in ("none", {"name": "f"})),
        *(says(content="a"), says(content="a", name="Ivo"), says(refusal="b")),
        *(says(content=[{"type": "refusal", "refusal": "c"}]), shows("text", text="d")),
        answers({"role": "function", "name": "f"}, function_call=CALL),
        answers(
            {"role": "tool", "tool_call_id": "x"}, tool_calls=[F | {"id": "x", "function": CALL}]
        ),
    ],
}
LABELS = {
    TEXT: [{"model": "any"}, {"user": "u"}],
    CHAT: [
        *({"model": "any"}, {"user": "u"}, {"safety_identifier": "u"}, {"metadata": {"a": "b"}}),
        *({"service_tier": "flex"}, {"prompt_cache_key": "k"}, {"prompt_cache_retention": "24h"}),
        {"prompt_cache_options": {"mode": "explicit", "ttl": "30m"}},
        shows("text", text="Hi", prompt_cache_breakpoint={"mode": "explicit", "ttl": "30m"}),
    ],
}
OBFUSCATION = {"stream_options": {"include_obfuscation": True}}
REFUSED = {
    TEXT: {"suffix": {"suffix": "a"}, "stream_options.include_obfuscation": OBFUSCATION},
    CHAT: {
        "audio": {"audio": {"format": "wav"}},
        "modalities": {"modalities": ["text", "audio"]},
        "moderation": {"moderation": {"model": "m"}},
        "prediction": {"prediction": {"type": "content", "content": "a"}},
        "verbosity": {"verbosity": "low"},
        "web_search_options": {"web_search_options": {}},
        "stream_options.include_obfuscation": OBFUSCATION,
        "messages[0].content[0].image_url": shows("image_url", image_url={"url": "data:,"}),
        "messages[0].content[0].input_audio": shows("input_audio", input_audio={}),
        "messages[0].content[0].file": shows("file", file={}),
        "messages[1].audio": says(audio={"id": "a"}),
        "messages[1].tool_calls[0].custom": says(tool_calls=[{"type": "custom", "custom": {}}]),
        "tools[0].custom": {"tools": [{"type": "custom", "custom": {}}]},
        "tool_choice.custom": {"tools": [F], "tool_choice": {"type": "custom", "custom": {}}},
    },
}
TYPES = {CHAT: chat_create_params, TEXT: completion_create_params}
each_route = pytest.mark.parametrize("route", [CHAT, TEXT])


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with scripted_api(tmp_path_factory.mktemp("data")) as api:
        yield api


def documented(kind, path=""):
    if typing_extensions.is_typeddict(kind):
        for name, inner in typing_extensions.get_type_hints(kind).items():
            yield path + name
            yield from documented(inner, f"{path}{name}.")
    for inner in typing.get_args(kind):
        yield from documented(inner, path)


def stated(value, path=""):
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield path + name
        yield from stated(inner, f"{path}{name}.")
    for inner in value if isinstance(value, list) else ():
        yield from stated(inner, path)


def outcome(api, route, fields):
    api.use(thinking=("off", "low"))
    response = api.post(route, **fields)
    assert (response.status_code, "no effect" in response.text) == (200, False), response.text
    receipt = api.services.ledger.find(re.search(r'"receipts": ?\["([^"]+)', response.text)[1])
    lasting = re.sub(r'"(id|created)": ?[^,]+|"receipts".*', "", response.text)
    return repr(api.requests), lasting, bool(receipt.texts)


@each_route
def test_no_documented_field_is_forgotten(route):
    fields = set(documented(TYPES[route].CompletionCreateParams))
    refused = tuple(re.sub(r"\[\d]", "", f"{param}.") for param in REFUSED[route])
    left = fields - set(stated([*WORK[route], *LABELS[route]]))
    assert "stream_options.include_usage" in fields
    assert {field for field in left if not f"{field}.".startswith(refused)} == set()


@each_route
def test_each_field_that_works_has_an_effect_of_its_own(api, route):
    seen = {}
    for fields in ({}, *WORK[route]):
        assert seen.setdefault(outcome(api, route, fields), fields) is fields


@each_route
def test_labels_nulls_and_values_that_ask_for_nothing_change_nothing(api, route):
    names = {name for name in documented(TYPES[route].CompletionCreateParams) if "." not in name}
    nulls = dict.fromkeys(names - {"messages", "prompt", "max_tokens", "seed"})
    idle = {"store": False, "modalities": ["text"], "tools": [], "tool_choice": "none"}
    usual = outcome(api, route, {})
    for fields in (*LABELS[route], nulls, idle if route == CHAT else {"suffix": ""}):
        assert outcome(api, route, fields) == usual


@each_route
def test_the_others_are_refused_by_name(api, route):
    for param, fields in REFUSED[route].items():
        response = api.post(route, **fields)
        error = response.json()["error"]
        assert (response.status_code, error["code"]) == (400, "unsupported_parameter")
        assert error["param"] == param == error["message"].split()[0]


@pytest.mark.parametrize(
    ("route", "param", "fields"),
    [
        (CHAT, "messages", {"messages": []}),
        (CHAT, "messages", {"messages": None}),
        (CHAT, "messages[0]", {"messages": ["Hi"]}),
        (CHAT, "messages[0].role", {"messages": [{"role": "robot", "content": "a"}]}),
        (CHAT, "messages[0].content", {"messages": [{"role": "user"}]}),
        (CHAT, "messages[0].content[0].text", shows("text", text=1)),
        (CHAT, "messages[0].content[0].text", shows("text")),
        (CHAT, "messages[2].tool_call_id", answers({"role": "tool"})),
        (CHAT, "temperature", {"temperature": "hot"}),
        (CHAT, "logit_bias", {"logit_bias": {"999": 1}}),
        (CHAT, "regex", {"regex": "("}),
        (CHAT, "max_tokens", {"max_tokens": -1}),
        (CHAT, "stream", {"stream": "yes"}),
        (CHAT, "n", {"n": 129}),
        (CHAT, "top_logprobs", {"top_logprobs": 2}),
        (CHAT, "tools[0].function", {"tools": [{"type": "function"}]}),
        (CHAT, "tools", {"tools": [F, F]}),
        (CHAT, "tool_choice", {"tools": [F], "tool_choice": G}),
        (CHAT, "tool_choice", {"tools": [F], "tool_choice": "any"}),
        (CHAT, "tool_choice", {"tool_choice": "required"}),
        (CHAT, "functions", {"tools": [F], "functions": [{"name": "g"}]}),
        (CHAT, "response_format", {"response_format": "json"}),
        (CHAT, "response_format.type", {"response_format": {"type": "xml"}}),
        (CHAT, "response_format.json_schema", {"response_format": {"type": "json_schema"}}),
        (CHAT, "response_format", {"response_format": {"type": "json_object"}, "json_schema": F}),
        (TEXT, "prompt", {"prompt": []}),
        (TEXT, "prompt[1]", {"prompt": ["a", 1]}),
        (TEXT, "prompt", {"prompt": ["a"] * 9, "n": 128}),
        (TEXT, "best_of", {"best_of": 1, "n": 2}),
        (TEXT, "best_of", {"best_of": 2, "stream": True}),
        (TEXT, "character", {"character": "Wren"}),
    ],
)
def test_a_mistake_is_a_400_with_its_param(api, route, param, fields):
    response = api.post(route, **fields)
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert error["param"] == param
    assert param in error["message"]


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"n": NaN}', b"[" * 500 + b"]" * 500, b"[" * 10**5],
)
def test_a_body_that_is_no_json_object(api, body):
    assert api.http.post(f"/v1/{CHAT}", content=body).json()["error"]["code"] == "invalid_request"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_is_read_whatever_its_type_and_encoding(api, encoding):
    api.use()
    body = json.dumps({"prompt": "é\ud83d", "max_tokens": "2", "echo": True}).encode(encoding)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}  # as curl -d says
    reply = api.http.post(f"/v1/{TEXT}", content=body, headers=headers).json()
    assert re.fullmatch("é\ufffd[a-z]{2}", reply["choices"][0]["text"])


@pytest.mark.parametrize(("path", "advice"), [(f"/{CHAT}", "Add"), ("/v1/v1/messages", "Take")])
def test_a_wrong_base_address_is_told_how_to_mend_it(api, path, advice):
    response = api.http.post(path, json={"messages": HI})
    assert (response.status_code, f"{advice} /v1" in response.text) == (404, True)


def test_a_large_prompt_is_not_copied_for_many_replies(api):
    api.use()
    error = api.post(TEXT, prompt="a" * 2**21, n=128).json()["error"]
    assert (error["code"], error["param"], api.requests) == ("request_too_large", "n", [])


ODD = st.recursive(
    st.sampled_from([None, True, 0, -1, 2**70, 0.5, 1e308, "", "a", "\ud83d", "$kind", "\0"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["$kind", "1"]), inner)
    ),
    max_leaves=3,
)


@pytest.mark.parser
@given(st.data(), st.sampled_from([CHAT, TEXT]), ODD)
def test_no_value_in_any_place_gives_a_500(api, data, route, odd):
    def spoilt(value):
        if not (isinstance(value, (dict, list)) and value and data.draw(st.integers(0, 4))):
            return odd
        copy = value.copy()
        key = data.draw(st.sampled_from([*value] if isinstance(value, dict) else range(len(value))))
        copy[key] = spoilt(value[key])
        return copy

    api.use(context=600)
    samplers = [{name: None} for name in (*declared(Sampling), "preset", "character", "persona")]
    fields = data.draw(st.sampled_from(WORK[route] + LABELS[route] + samplers))
    body = {"messages": HI, "max_tokens": 2} | {k: spoilt(v) for k, v in fields.items()}
    response = api.http.post(f"/v1/{route}", content=json.dumps(body))
    assert response.status_code < 500, response.text
    assert "server_error" not in response.text


@each_route
def test_the_description_has_every_sampler_from_its_declaration(api, route):
    description = create_api(api.services, lambda: True).openapi()
    body = description["paths"][f"/v1/{route}"]["post"]["requestBody"]
    named, schema = body["content"]["application/json"]["schema"]["allOf"]
    own = description["components"]["schemas"][named["$ref"].rpartition("/")[2]]
    fields = own["properties"] | schema["properties"]
    assert {"preset", "character", "persona", "dry_multiplier", *declared(Sampling)} <= set(fields)
    expected = {"type": "number", "minimum": 0, "maximum": 1}
    assert fields["min_p"] == expected | {"description": declared(Sampling)["min_p"].help}

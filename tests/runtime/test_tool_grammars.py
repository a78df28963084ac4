"""A forced call fits its schema, in every notation, even from a model that writes at random."""

import json

import jsonschema_rs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.protocol import Failure, Message, Tool, Toolbox
from tests.support import tools
from tests.support.engines import open_engine, repacked
from tests.support.scripted import Bench
from tests.support.tools import Model, calls_of, model_for, tool

SHORT = {"type": "string", "maxLength": 4}
SCHEMA = {
    "type": "object",
    "properties": {
        "word": {"type": "string", "minLength": 2, "maxLength": 3},
        "code": {"type": "string", "pattern": r"^\d{2}/[a-c]$"},
        "day": {"type": "string", "format": "date"},
        "unit": {"enum": ["cm", "c", 7, None]},
        "count": {"type": "integer", "minimum": 3, "maximum": 40},
        "flag": {"type": ["boolean", "null"]},
        "maybe": {"anyOf": [SHORT, {"type": "null"}]},
        "tags": {"type": "array", "items": SHORT, "minItems": 1, "maxItems": 3},
        "node": {"$ref": "#/$defs/node"},
    },
    "required": ["word", "code", "count", "node"],
    "$defs": {
        "node": {
            "type": "object",
            "properties": {"name": SHORT, "next": {"$ref": "#/$defs/node"}},
            "required": ["name"],
        }
    },
}


@pytest.mark.parametrize("name", ["chatml", "tagged", "quoted", *tools.REAL[:7]])
def test_a_forced_call_fits_its_schema(name):
    model, random = Model(name), np.random.default_rng(1)
    size = len(model.engine.pieces)
    model.engine._logits = lambda run: random.normal(size=(run.rows, size)).astype(np.float32)
    offered = (Tool("make", parameters=json.dumps(SCHEMA), strict=True), tool("make_up"))
    for _ in range(4):
        options = {"only": ("make",), "parallel": False, "thinking": "off"}
        reply = model.says(tools=offered, choice="required", prefill="So.", **options)
        ((called, arguments),) = calls_of(reply)
        jsonschema_rs.validate(SCHEMA, arguments, validate_formats=True)
        assert (called, reply.text, reply.end.finish_reason) == ("make", "So.", "tool_calls")
        assert not reply.end.warnings


@pytest.mark.parametrize("name", ["chatml", "tagged", "quoted"])
def test_what_cannot_be_enforced_is_a_warning_or_if_strict_a_refusal(name):
    model, odd = model_for(name), {"type": "array", "uniqueItems": True}
    written = model.writing(tools.call("add", a=[1]))
    reply = model.says(written, tools=(tool("add", a=odd),), choice="required")
    assert calls_of(reply) == [("add", {"a": [1]})]
    assert "uniqueItems" in reply.end.warnings[0]
    refusal = model.says(tools=(tool("add", strict=True, a=odd),)).end
    assert refusal.code == "invalid_request"
    assert "schema of add" in refusal.message
    assert "uniqueItems" in refusal.message


WORDS = ("type", "properties", "required", "items", "enum", "const", "anyOf", "allOf", "$ref")
WORDS += ("pattern", "format", "maxLength", "minItems", "maxItems", "additionalProperties", "a")
NONSENSE = st.recursive(
    st.sampled_from(
        ["string", "array", "object", "#", "a", "(\\", "\x00é", -1, 0, 2.5, True, None]
    ),
    lambda each: st.lists(each, max_size=2) | st.dictionaries(st.sampled_from(WORDS), each),
    max_leaves=6,
)


@pytest.mark.parametrize("name", ["json", "tagged", "quoted"])
@pytest.mark.parser
@settings(max_examples=settings().max_examples // 3)
@given(st.dictionaries(st.sampled_from(WORDS), NONSENSE, max_size=3), st.booleans(), st.booleans())
def test_any_schema_is_used_or_if_strict_refused_by_name(name, schema, is_inner, strict):
    schema = {"properties": {"a": schema}, "required": ["a"]} if is_inner else schema
    offered = Tool("add", parameters=json.dumps(schema), strict=strict)
    end = model_for(name).says(tools=(offered,), choice="required", max_tokens=40).end
    if isinstance(end, Failure):
        assert (strict, end.code) == (True, "invalid_request"), end.message
        assert end.message.startswith("The schema of add")


@pytest.mark.long
def test_a_small_model_makes_a_valid_call_in_the_syntax_of_each_template(small_model, tmp_path):
    bench = Bench(open_engine("llama.cpp", repacked(small_model, tmp_path), ctx_size=2048))
    asked = [Message("system", "Be brief."), Message("user", "Add 17 and 25.")]
    toolbox = Toolbox((tools.ADD,), "required")
    for template in (None, *(tools.engine_for(name)["template"] for name in tools.REAL)):
        reply = bench.ask(asked, toolbox=toolbox, template=template, thinking="off", max_tokens=200)
        assert (reply.text, reply.end.finish_reason) == ("", "tool_calls")
        for _, arguments in calls_of(reply):
            jsonschema_rs.validate(json.loads(tools.ADD.parameters), arguments)

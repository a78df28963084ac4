"""A forced call fits its schema, in every notation, even from a model that writes at random."""

import json

import jsonschema_rs
import numpy as np
import pytest

from loaders.protocol import Tool
from tests.support import tools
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

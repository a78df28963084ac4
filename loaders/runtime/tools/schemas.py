"""What the readers and the grammars need to know of a JSON schema."""

import json
import math
from typing import Any

Schema = dict[str, Any]

# Past these, the rest of a schema is not looked into.
MAX_REFERENCES = 64  # one after another
MAX_BRANCHES = 1_000

TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number that JSON can hold")
    return number


# A line break may stand in a string as it is: models write them so.
DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def resolved(schema: Any, root: Schema) -> Schema:
    """With a reference into the same schema followed. Whatever is no schema allows anything."""
    seen: list[str] = []
    while isinstance(schema, dict) and isinstance(path := schema.get("$ref"), str):
        if path in seen or len(seen) == MAX_REFERENCES or not path.startswith("#"):
            break
        seen.append(path)
        target: Any = root
        for step in path.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        if not isinstance(target, dict):
            break
        schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    return schema if isinstance(schema, dict) else {}


def properties(schema: Schema) -> Schema:
    found = schema.get("properties")
    return found if isinstance(found, dict) else {}


def branches(schema: Any, root: Schema, depth: int = 8, room: int = MAX_BRANCHES) -> list[Schema]:
    """Its alternatives, each of one type or of none."""
    schema = resolved(schema, root)
    for word in ("anyOf", "oneOf", "allOf"):
        options = schema.get(word)
        if depth and isinstance(options, list) and len(options) <= (1 if word == "allOf" else room):
            shared = {key: value for key, value in schema.items() if key != word}
            merged = (shared | resolved(option, root) for option in options)
            inner = (branches(each, root, depth - 1, room // len(options)) for each in merged)
            return [branch for each in inner for branch in each]
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list):
        return [{"type": TYPES[type(value)], "const": value} for value in values]
    if isinstance(kinds := schema.get("type"), list):
        return [schema | {"type": kind} for kind in kinds]
    return [{"type": "object"} | schema if "properties" in schema else schema]


def closed(schema: Any) -> Any:
    """Without properties that it does not name, which a small model would invent for ever."""
    if not isinstance(schema, dict) or "allOf" in schema:
        return schema
    result = dict(schema)
    for word, value in schema.items():
        if word in ("properties", "$defs", "definitions") and isinstance(value, dict):
            result[word] = {key: closed(each) for key, each in value.items()}
        elif word == "items":
            result[word] = closed(value)
        elif word == "anyOf" and isinstance(value, list) and "properties" not in schema:
            result[word] = [*map(closed, value)]
    named, required = properties(schema), schema.get("required")
    is_whole = not isinstance(required, list) or all(str(key) in named for key in required)
    if named and is_whole and not schema.keys() & {"anyOf", "oneOf", "$ref"}:
        result.setdefault("additionalProperties", False)
    return result

"""The HTTP API's routes, fields, error codes and metrics, which clients rely on."""

import re

from modules.api.errors import STATUS_BY_CODE
from modules.api.routes import create_api
from tests.support.released import check_released
from tests.support.scripted_api import HI, scripted_api

TEXT = {"prompt": "Hi", "max_tokens": 2, "logprobs": 1, "made_up": 1}
CHAT = {"messages": HI, "max_tokens": 2, "made_up": 1}  # which brings a warning
# Their answers have no schema, so each is shown by an example.
EXAMPLES = {
    "GET /health": None,
    "GET /v1/models": None,
    "POST /v1/chat/completions": CHAT | {"logprobs": True, "top_logprobs": 1},
    "POST /v1/completions": TEXT,
    "POST /v1/messages": CHAT,
}


def declared(schema, named, path=""):
    """Each field's path, with the words that it takes."""
    if "$ref" in schema:
        yield from declared(named[schema["$ref"].rpartition("/")[2]], named, path)
    for part in (part for kind in ("allOf", "anyOf", "oneOf") for part in schema.get(kind, ())):
        yield from declared(part, named, path)
    if "items" in schema:
        yield from declared(schema["items"], named, path)
    words = schema.get("enum", [schema["const"]] if "const" in schema else ())
    yield from (f"{path}={word}" for word in words)
    for name, part in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from declared(part, named, f"{path}.{name}")


def described(description):
    named = description["components"]["schemas"]
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            answers = {k: v for k, v in operation["responses"].items() if k.startswith("2")}
            for role, body in {"takes": operation.get("requestBody", {}), **answers}.items():
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from (f"{route} {role} {field[1:]}" for field in declared(schema, named))
    yield from (f"key as {name}" for name in description["components"]["securitySchemes"])


def fields_of(value, path=""):
    if isinstance(value, list):
        yield from (field for each in value for field in fields_of(each, path))
    elif isinstance(value, dict) and path != ".choices.logprobs.top_logprobs":  # keyed by tokens
        for name, part in value.items():
            yield f"{path}.{name}"
            yield from fields_of(part, f"{path}.{name}")


def observed(api):
    for route, body in EXAMPLES.items():
        answer = api.http.request(*route.split(), json=body).raise_for_status().json()
        yield from (f"{route} 200 {field[1:]}" for field in fields_of(answer))
    for path in ("/v1/none", "/v1/messages"):
        yield from (f"error {field[1:]}" for field in fields_of(api.http.get(path).json()))
    for name, labels in re.findall(r"(?m)^(loadstone_\w+)(\S*)", api.http.get("/metrics").text):
        yield " ".join(["metric", name, *re.findall(r'(\w+)="', labels)])


def test_what_was_released_over_http_is_still_there(tmp_path):
    with scripted_api(tmp_path) as api:
        app = create_api(api.services, lambda: True)
        offered = [*described(app.openapi()), *observed(api)]
    app.state.metrics.requests.labels("other", 200).inc()  # as only a whole server does
    (sample,) = app.state.metrics.requests.collect()[0].samples
    offered.append(" ".join(["metric", sample.name, *sample.labels]))
    offered += [f"error {code} {status}" for code, status in STATUS_BY_CODE.items()]
    check_released("routes", offered)

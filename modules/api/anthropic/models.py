"""The library as Anthropic's clients list it, on the routes that they share with OpenAI's."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from fastapi import Request

from modules.api.errors import invalid
from modules.library.inspection import Model

USUAL_PAGE, LARGEST_PAGE = 20, 1000


def is_from_anthropic(request: Request) -> bool:
    return "anthropic-version" in request.headers


def model_page(models: Sequence[Model], query: Mapping[str, str]) -> dict[str, Any]:
    """Their protocol has no embeddings, so only chat models are listed."""
    chatting = [model for model in models if not model.facts.embeds]
    names, limit = [model.name for model in chatting], query.get("limit", str(USUAL_PAGE))
    if not (limit.isdecimal() and len(limit) < 10 and 1 <= (size := int(limit)) <= LARGEST_PAGE):
        raise invalid("limit", f"must be a number from 1 to {LARGEST_PAGE}.")
    for cursor in ("after_id", "before_id"):
        if cursor in query and query[cursor] not in names:
            raise invalid(cursor, "is not the id of a model.")
    start = names.index(query["after_id"]) + 1 if "after_id" in query else 0
    end = names.index(query["before_id"]) if "before_id" in query else len(names)
    rest = chatting[start:end]
    page = rest[-size:] if "before_id" in query else rest[:size]
    return {
        "data": [model_info(model) for model in page],
        "has_more": len(rest) > size,
        "first_id": page[0].name if page else None,
        "last_id": page[-1].name if page else None,
    }


def model_info(model: Model) -> dict[str, Any]:
    return {
        "type": "model",
        "id": model.name,
        "display_name": model.name.rpartition("/")[2],
        "created_at": datetime.fromtimestamp(model.created, UTC).isoformat(),
        "lifecycle": "active",
    }

"""Asks a server for the vectors of some texts."""

import base64
import math
import struct
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Embed, Embedded
from modules.serving.http.refusals import ODD, odd_answer
from modules.serving.http.replica import Replica
from modules.serving.http.tokens import count_in, estimate


async def embedded(replica: Replica, model: str, request: Embed) -> Embedded:
    """Not every server takes `dimensions`, so a vector is shortened here."""
    answer = await replica.ask("/v1/embeddings", {"model": model, "input": request.inputs})
    try:
        rows = sorted(answer["data"], key=lambda row: row.get("index", 0))
        vectors = tuple(_packed(_shortened(row["embedding"], request.dimensions)) for row in rows)
        counted = count_in(answer.get("usage"), "prompt_tokens")
    except (*ODD, struct.error):
        raise odd_answer(replica.host) from None
    if len(vectors) != len(request.inputs):
        raise odd_answer(replica.host)
    sizes = (estimate(each) if isinstance(each, str) else len(each) for each in request.inputs)
    return Embedded(vectors, counted or sum(sizes))


def _shortened(numbers: list[float], size: int | None) -> list[float]:
    if size is None:
        return numbers
    if size > len(numbers):
        message = f"dimensions is {size}, and this model's vectors have only {len(numbers)}."
        raise LoadstoneError(message, "invalid_request", "dimensions")
    length = math.hypot(*numbers[:size]) or 1
    return [number / length for number in numbers[:size]]


def _packed(numbers: Any) -> str:
    if not all(map(math.isfinite, numbers)):
        raise ValueError("JSON cannot hold it")
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()

"""Asks a server for the vectors of some texts."""

import base64
import struct
from typing import Any

from loaders.protocol import Embed, Embedded
from modules.serving.http.answer import ODD
from modules.serving.http.refusals import odd_answer
from modules.serving.http.replica import Replica
from modules.serving.http.tokens import estimate


async def embedded(replica: Replica, model: str, request: Embed) -> Embedded:
    answer = await replica.ask("/v1/embeddings", {"model": model, "input": request.inputs})
    try:
        rows = sorted(answer["data"], key=lambda row: row.get("index", 0))
        vectors = tuple(_packed(row["embedding"]) for row in rows)
        counted = int((answer.get("usage") or {}).get("prompt_tokens") or 0)
    except (*ODD, struct.error):
        raise odd_answer(replica.host) from None
    if len(vectors) != len(request.inputs):
        raise odd_answer(replica.host)
    sizes = (estimate(each) if isinstance(each, str) else len(each) for each in request.inputs)
    return Embedded(vectors, counted or sum(sizes))


def _packed(numbers: Any) -> str:
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()

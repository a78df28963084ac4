"""What SGLang makes of the OpenAI API."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loaders.engines.server_samplers import shared_samplers, small_seed, within
from loaders.server_dialect import Route, ServerDialect

NAME = "SGLang"

# Unless it was started in its deterministic mode, it takes a seed and ignores it.
DIALECT = ServerDialect(
    NAME,
    owner="sglang",
    samplers={
        **shared_samplers(NAME),
        "temperature": "temperature",
        "top_k": lambda settings: {"top_k": settings.top_k or -1},
        "repetition_penalty": within(NAME, "repetition_penalty", 0.01, 2),
        "regex": lambda settings: {"regex": settings.regex} if settings.regex else {},
        "grammar": lambda settings: {"ebnf": settings.grammar} if settings.grammar else {},
    },
    health="/health",
    tokenise=Route("/tokenize", "prompt", "tokens", {"add_special_tokens": False}),
    spell=Route("/detokenize", "tokens", "text", {"skip_special_tokens": False}),
    render=Route("/tokenize", "messages", "tokens"),
    continues={"continue_final_message": True},
    template_values="chat_template_kwargs",
)


def dialect(settings: Mapping[str, Any]) -> ServerDialect:
    seed = {"seed": small_seed} if settings.get("batch_invariant") else {}
    return replace(DIALECT, samplers={**DIALECT.samplers, **seed})

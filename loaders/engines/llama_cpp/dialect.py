"""What llama-server, llama.cpp's own server, takes beyond the OpenAI API."""

import json

from loaders.sampling import Sampling, sampler_order
from loaders.server_dialect import OPENAI, Fields, Route, ServerDialect, same_names

WHOLE_CONTEXT = 2**18  # it takes a range of 0 for off, and allocates any other at once
RANDOM_SEED = 2**32 - 1
_IN_CHAIN = {
    "repetition_penalty": "penalties",
    "typical_p": "typ_p",
    **{name: name for name in ("dry", "top_n_sigma", "top_k", "top_p", "min_p", "xtc")},
    "temperature": "temperature",
}


def _chain(settings: Sampling) -> Fields:
    """Its own order has temperature last. Without that step, it would never be greedy."""
    order = [_IN_CHAIN[name] for name in sampler_order(settings) if name in _IN_CHAIN]
    return {"samplers": list(dict.fromkeys([*order, "temperature"]))}


def _heat(settings: Sampling) -> Fields:
    if not (settings.dynamic_temperature and settings.temperature):
        return {"temperature": settings.temperature, "dynatemp_range": 0}
    low, high = settings.dynatemp_low, settings.dynatemp_high
    return {"temperature": (low + high) / 2, "dynatemp_range": abs(high - low) / 2}


def _dry(settings: Sampling) -> Fields:
    values = settings.extra
    if not values.get("dry_multiplier") or values["dry_base"] < 1:
        return {"dry_multiplier": 0}
    return {
        **{name: values[name] for name in ("dry_multiplier", "dry_base", "dry_allowed_length")},
        "dry_penalty_last_n": values["dry_range"] or WHOLE_CONTEXT,
        # It refuses an empty list, and no text holds a noncharacter.
        "dry_sequence_breakers": values["dry_sequence_breakers"] or ["\ufdd0"],
    }


DIALECT = ServerDialect(
    "llama-server",
    owner="llamacpp",
    samplers={
        **OPENAI.samplers,
        **same_names("min_p", "typical_p", "dynatemp_exponent", "mirostat_tau", "mirostat_eta"),
        **same_names("grammar", "xtc_threshold"),
        **dict.fromkeys(("temperature", "dynamic_temperature"), _heat),
        **dict.fromkeys(("dynatemp_low", "dynatemp_high"), _heat),
        **dict.fromkeys(("sampler_priority", "temperature_last"), _chain),
        **dict.fromkeys(("dry_multiplier", "dry_base", "dry_allowed_length"), _dry),
        **dict.fromkeys(("dry_sequence_breakers", "dry_range"), _dry),
        "repetition_penalty": "repeat_penalty",
        "ban_eos_token": "ignore_eos",
        "top_k": lambda s: {"top_k": min(max(0, s.top_k), 2**31 - 1)},
        "top_n_sigma": lambda s: {"top_n_sigma": s.top_n_sigma or -1},
        "mirostat_mode": lambda s: {"mirostat": s.mirostat_mode if s.temperature else 0},
        "xtc_probability": lambda s: {"xtc_probability": s.extra.get("xtc_probability", 0)},
        "seed": lambda s: {"seed": (s.seed or 0) % RANDOM_SEED},
        "json_schema": lambda s: {"json_schema": json.loads(s.json_schema or "null")},
        "repetition_penalty_range": lambda s: {
            "repeat_last_n": min(s.repetition_penalty_range or WHOLE_CONTEXT, WHOLE_CONTEXT)
        },
    },
    health="/health",
    about="/props",
    tokenise=Route("/tokenize", "content", "tokens"),
    with_bos={"add_special": True},
    spell=Route("/detokenize", "tokens", "content"),
    render=Route("/apply-template", "messages", "prompt"),
    continues={"continue_final_message": True, "add_generation_prompt": False},
    template_values="chat_template_kwargs",
    parts_reasoning=True,
)

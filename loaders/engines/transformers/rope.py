"""RoPE scaling, which stretches a model's context: the config's own, and the user's.

Standard library only.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.model_folder import miswritten
from loaders.registry import Misfit
from loaders.settings import Setting

SETTINGS = {
    "compress_pos_emb": Setting(
        float,
        "Linear RoPE scaling: divides positions by this. For models tuned with that factor.",
        1,
        1024,
    ),
    "alpha_value": Setting(
        float, "NTK RoPE scaling, which needs no tuning. 2.5 about doubles the context.", 1, 1024
    ),
    "rope_freq_base": Setting(
        float, "Replaces the model's RoPE base. 0 keeps it.", 0, 10**12, ("rope_theta",)
    ),
}
NO_ROPE = "This architecture has no rotary positions to scale."
_SCALED_ALREADY = "The model's config scales RoPE already. Leave compress_pos_emb unset."
_NEUTRAL = {"compress_pos_emb": 1, "alpha_value": 1, "rope_freq_base": 0}


def asked_for(chosen: Mapping[str, Any]) -> dict[str, float]:
    """Other apps' saved settings spell "unset" as a neutral value."""
    return {name: chosen[name] for name, off in _NEUTRAL.items() if chosen.get(name, off) != off}


def wrong_scaling(model: ModelFacts, chosen: Mapping[str, Any]) -> Misfit | None:
    asked = asked_for(chosen)
    if "alpha_value" in asked and "rope_freq_base" in asked:
        return Misfit("alpha_value and rope_freq_base both set the RoPE base. Set only one.")
    if "compress_pos_emb" in asked and model.has_rope_scaling:
        return Misfit(_SCALED_ALREADY)
    return None


def reach(model: ModelFacts, chosen: Mapping[str, Any]) -> int | None:
    """The context that the settings stretch the trained one to. A new base alone does not tell."""
    asked = asked_for(chosen)
    # NTK scaling gives less than its factor: alpha 2.5 is the usual choice for twice the context.
    stretch = asked.get("compress_pos_emb", 1) * (asked.get("alpha_value", 1) + 0.5) / 1.5
    return round(model.trained_context * stretch) if model.trained_context else None


def scale(config: Any, ctx_size: int, settings: Mapping[str, Any]) -> None:
    """Changes a Transformers config in place."""
    try:
        _scale(config, ctx_size, settings)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"has RoPE settings or sizes that cannot be used ({error!r})"
        raise miswritten(Path("config.json"), cause) from error


def _scale(config: Any, ctx_size: int, settings: Mapping[str, Any]) -> None:
    asked, stated = asked_for(settings), getattr(config, "rope_parameters", None) or {}
    rope = stated.get("full_attention", stated)  # windows are too short to need it
    if not rope or "rope_theta" not in rope or getattr(config, "alibi", False):
        if asked:
            raise LoadstoneError(NO_ROPE, "invalid_request")
        return
    trained = getattr(config, "max_position_embeddings", None) or ctx_size
    alpha = asked.get("alpha_value", 1) * _settle(rope, ctx_size, trained)
    rope["rope_theta"] = asked.get("rope_freq_base", rope["rope_theta"])
    if alpha != 1:
        head = config.to_dict().get("head_dim") or config.hidden_size // config.num_attention_heads
        rotated = int(head * rope.get("partial_rotary_factor", 1))
        rope["rope_theta"] *= alpha ** (rotated / (rotated - 2))
    if factor := asked.get("compress_pos_emb"):
        if rope.get("rope_type", "default") != "default":
            raise LoadstoneError(_SCALED_ALREADY, "invalid_request")
        rope |= {"rope_type": "linear", "factor": factor}


def _settle(rope: dict[str, Any], ctx_size: int, trained: int) -> float:
    """Fixes, for the whole context, the kinds that change as a text grows. Returns an alpha.

    Otherwise a cache would hold keys of mixed scales, and one chat's length would alter another.
    """
    kind = rope.get("rope_type")
    if kind == "longrope":
        if ctx_size > rope.get("original_max_position_embeddings", trained):
            rope["short_factor"] = rope["long_factor"]
    elif kind == "dynamic" and ctx_size > trained and "alpha" not in rope:
        factor: float = rope.pop("factor")
        rope["rope_type"] = "default"
        return factor * ctx_size / trained - (factor - 1)
    return 1

"""Rotary position settings, in Transformers' old and new spellings, as GGUF's keys and tensors."""

import math
from collections.abc import Mapping
from typing import Any

import gguf
import numpy as np

from loaders.repack.config import Config, positive, unknown_setting
from loaders.repack.encoding import Vector
from loaders.repack.stored import refusal

ORIGINAL = "original_max_position_embeddings"
# The keys that each scaling reads.
_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "yarn": ("factor", "attention_factor", "finetuned"),
    "longrope": ("factor", "attention_factor", "short_factor", "long_factor"),
}
_COMMON = ("type", "rope_type", "rope_theta", "partial_rotary_factor", ORIGINAL)
_BUILT_IN = {"beta_fast": 32, "beta_slow": 1, "truncate": True}  # YaRN's, in llama.cpp


class Rope:
    def __init__(
        self, config: Config, settings: Mapping[str, Any], scalings: tuple[str, ...]
    ) -> None:
        self._config = config
        self._settings = {key: value for key, value in settings.items() if value is not None}
        self.scaling = self._settings.get("rope_type", self._settings.get("type", "default"))
        if "longrope" in scalings and self.scaling in ("su", "yarn"):  # Phi-3's earlier names
            self.scaling = "longrope"
        if self.scaling not in ("default", *scalings):
            raise refusal(f"its {self.scaling} RoPE scaling")
        for key, value in self._settings.items():
            if key not in (*_COMMON, *_KEYS[self.scaling]) and value != _BUILT_IN.get(key):
                raise unknown_setting(key, value)
        self.theta = self._number("rope_theta", config.get("rope_theta"))
        share = self._number("partial_rotary_factor", config.get("partial_rotary_factor") or 1)
        if share > 1 or (share < 1 and "longrope" not in scalings):
            raise unknown_setting("partial_rotary_factor", share)
        self._dimensions = int(config.head_size * share)
        if self._dimensions < 2 or self._dimensions % 2:
            raise unknown_setting("head_dim", config.head_size)
        self._original = config.size(ORIGINAL, int(self._number(ORIGINAL, config.context)))

    def write(self, writer: gguf.GGUFWriter, gain: float = 1) -> None:
        """`gain` multiplies the queries and the keys, on top of what the scaling does."""
        writer.add_rope_dimension_count(self._dimensions)
        writer.add_rope_freq_base(self.theta)
        if self.scaling in ("linear", "yarn"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(self.scaling))
            writer.add_rope_scaling_factor(self._factor())
        if self.scaling in ("yarn", "longrope"):
            writer.add_rope_scaling_orig_ctx_len(self._original)
        writer.add_rope_scaling_attn_factors(gain * self._gain())

    def tensors(self) -> list[Vector]:
        """Divisors, one for each frequency."""
        if self.scaling == "longrope":
            return [self._listed("long"), self._listed("short")]
        if self.scaling != "llama3":
            return []
        exponents = np.arange(0, self._dimensions, 2) / self._dimensions
        turns = self._original / (2 * math.pi * self.theta**exponents)
        low, high = self._number("low_freq_factor"), self._number("high_freq_factor")
        if low >= high:
            raise unknown_setting("high_freq_factor", high)
        kept = np.clip((turns - low) / (high - low), 0, 1)
        divisors = 1 / ((1 - kept) / self._factor() + kept)
        return [Vector("rope_freqs.weight", divisors.astype(np.float32))]

    def _gain(self) -> float:
        if self.scaling not in ("yarn", "longrope"):
            return 1
        if self._original == 1:
            raise unknown_setting(ORIGINAL, 1)
        stretch = math.log(max(self._factor(), 1))
        if self.scaling == "yarn":
            built_in = 1 + 0.1 * stretch
            return self._number("attention_factor", built_in) / built_in
        return self._number("attention_factor", math.sqrt(1 + stretch / math.log(self._original)))

    def _factor(self) -> float:
        implied = self._config.context / self._original
        return self._number("factor", implied if self.scaling in ("yarn", "longrope") else None)

    def _listed(self, kind: str) -> Vector:
        key = f"{kind}_factor"
        divisors = self._settings.get(key)
        if not isinstance(divisors, list) or len(divisors) != self._dimensions // 2:
            raise unknown_setting(key, divisors)
        numbers = [positive(key, each) for each in divisors]
        return Vector(f"rope_factors_{kind}.weight", np.array(numbers, np.float32))

    def _number(self, key: str, default: float | None = None) -> float:
        return positive(key, self._settings.get(key, default))


def rope_settings(config: Config, kind: str = "full_attention") -> dict[str, Any]:
    """Those of one kind of layer. Gemma 3 alone keeps a set for each."""
    parameters, scaling = config.get("rope_parameters") or {}, config.get("rope_scaling") or {}
    if "full_attention" in parameters or "sliding_attention" in parameters:
        parameters = parameters.get(kind) or {}
        return dict(parameters | scaling if kind == "full_attention" else parameters)
    return dict(scaling or parameters) if kind == "full_attention" else {}

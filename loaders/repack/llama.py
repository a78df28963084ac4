"""How a Llama-family config and its tensors map onto GGUF's `llama` architecture."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from loaders.repack.checkpoint import refusal

# Keys that change the maths, with the only values that GGUF's `llama` computes.
FIXED = {
    "hidden_act": ("silu", "swish"),
    "rope_interleaved": (False,),
    "partial_rotary_factor": (1,),
    "auto_map": (),
}


@dataclass(frozen=True)
class TensorRule:
    source: str
    target: str
    shape: tuple[int, ...]
    rotary_heads: int = 0  # if set, rows are reordered within each of this many heads


class Llama:
    name = "llama"

    def __init__(self, config: dict[str, Any]) -> None:
        config = {key: value for key, value in config.items() if value is not None}
        self._config = config
        self._rope = dict(config.get("rope_scaling") or config.get("rope_parameters") or {})
        for key, allowed in FIXED.items():
            value = self._rope.get(key, config.get(key))
            if value is not None and value not in allowed:
                raise refusal(f"the setting {key}={value!r}")
        self._scaling = self._rope.get("rope_type", self._rope.get("type", "default"))
        if self._scaling not in ("default", "linear", "llama3"):
            raise refusal(f"its {self._scaling} RoPE scaling")
        try:
            self.vocab_size = int(config["vocab_size"])
            self._width = int(config["hidden_size"])
            self._layers = int(config["num_hidden_layers"])
            self._heads = int(config["num_attention_heads"])
            self._feed_forward = int(config["intermediate_size"])
        except KeyError as error:
            raise refusal(f"a config.json without {error.args[0]}") from error
        self._kv_heads = int(config.get("num_key_value_heads", self._heads))
        self._head_size = int(config.get("head_dim", self._width // self._heads))
        self._context = int(config.get("max_position_embeddings", 2048))
        self._theta = float(self._rope.get("rope_theta", config.get("rope_theta", 10_000)))
        if config.get("sliding_window", self._context) < self._context:
            raise refusal("its sliding attention window")

    def write_settings(self, writer: gguf.GGUFWriter) -> None:
        writer.add_vocab_size(self.vocab_size)
        writer.add_context_length(self._context)
        writer.add_embedding_length(self._width)
        writer.add_block_count(self._layers)
        writer.add_feed_forward_length(self._feed_forward)
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._kv_heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_layer_norm_rms_eps(float(self._config.get("rms_norm_eps", 1e-6)))
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(self._theta)
        if self._scaling == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(float(self._rope["factor"]))

    def computed_tensors(self) -> dict[str, NDArray[np.float32]]:
        """Llama 3.1 slows its long wavelengths only; GGUF takes that as a divisor per frequency."""
        if self._scaling != "llama3":
            return {}
        rope = self._rope
        exponents = np.arange(0, self._head_size, 2) / self._head_size
        turns = rope["original_max_position_embeddings"] / (2 * math.pi * self._theta**exponents)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return {"rope_freqs.weight": (1 / ((1 - kept) / rope["factor"] + kept)).astype(np.float32)}

    def tensor_rules(self, *, has_output: bool) -> Iterator[TensorRule]:
        width, table = self._width, (self.vocab_size, self._width)
        yield TensorRule("model.embed_tokens.weight", "token_embd.weight", table)
        for layer in range(self._layers):
            yield from self._layer_rules(f"model.layers.{layer}", f"blk.{layer}")
        yield TensorRule("model.norm.weight", "output_norm.weight", (width,))
        if has_output or not self._config.get("tie_word_embeddings"):
            yield TensorRule("lm_head.weight", "output.weight", table)

    def _layer_rules(self, source: str, target: str) -> Iterator[TensorRule]:
        width, inner = self._width, self._feed_forward
        queries, keys = self._heads * self._head_size, self._kv_heads * self._head_size
        for old, new, shape, heads in (
            ("input_layernorm", "attn_norm", (width,), 0),
            ("self_attn.q_proj", "attn_q", (queries, width), self._heads),
            ("self_attn.k_proj", "attn_k", (keys, width), self._kv_heads),
            ("self_attn.v_proj", "attn_v", (keys, width), 0),
            ("self_attn.o_proj", "attn_output", (width, queries), 0),
            ("post_attention_layernorm", "ffn_norm", (width,), 0),
            ("mlp.gate_proj", "ffn_gate", (inner, width), 0),
            ("mlp.up_proj", "ffn_up", (inner, width), 0),
            ("mlp.down_proj", "ffn_down", (width, inner), 0),
        ):
            yield TensorRule(f"{source}.{old}.weight", f"{target}.{new}.weight", shape, heads)
            switch = {"self_attn": "attention_bias", "mlp": "mlp_bias"}.get(old.split(".")[0])
            if switch and self._config.get(switch):
                yield TensorRule(f"{source}.{old}.bias", f"{target}.{new}.bias", shape[:1], heads)


def interleave_rotary(values: NDArray[Any], heads: int) -> NDArray[Any]:
    """Transformers rotates row j with row j + D/2 of a head; llama.cpp rotates neighbours."""
    return values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)

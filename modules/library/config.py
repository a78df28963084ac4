"""A model's config.json, whichever names its architecture gives to things."""

from typing import Any

from loaders.facts import LAYER_LIMIT

SYNONYMS = {
    "hidden_size": ("n_embd", "d_model", "n_embed", "dim"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv", "multi_query_group_num"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"),
    "max_position_embeddings": ("n_positions", "max_seq_len", "context_length", "seq_length"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "state_size": ("mamba_d_state", "ssm_state_size"),
    "conv_kernel": ("mamba_d_conv",),
    "n_groups": ("mamba_n_groups",),
    "expand": ("mamba_expand",),
    "layer_types": ("layers_block_type",),
    "dtype": ("torch_dtype",),
}
# A saved config leaves out what equals its class's default, above all when it is nested.
_LLAMA = {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "intermediate_size": 11008,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mistral": _LLAMA
    | {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072},
    "gemma2": {"sliding_window_pattern": 2},
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
    },
    "qwen2": {"use_sliding_window": False, "attention_bias": True},
    "qwen3_next": {"full_attention_interval": 4},
}


class Config:
    """Gives the text model's values. A value of the wrong type counts as absent."""

    def __init__(self, values: dict[str, Any]) -> None:
        nested = values.get("text_config")
        self._values = values | nested if isinstance(nested, dict) else values
        self.model_type = str(self._values.get("model_type", "unknown"))
        self._defaults = DEFAULTS.get(self.model_type, {})

    def get(self, name: str, default: Any = None) -> Any:
        for spelling in (name, *SYNONYMS.get(name, ())):
            if self._values.get(spelling) is not None:
                return self._values[spelling]
        return self._defaults.get(name, default)

    def size(self, name: str, layer: int | None = None) -> int:
        """A positive number, else 0. Where it differs by layer: that layer's, or the largest."""
        value = self.get(name)
        if not isinstance(value, list):
            return int(number(value))
        stated = value[:LAYER_LIMIT] if layer is None or layer >= len(value) else [value[layer]]
        return int(max(map(number, stated), default=0))

    def items(self, name: str) -> list[Any]:
        return value[:LAYER_LIMIT] if isinstance(value := self.get(name), list) else []

    def section(self, name: str) -> dict[str, Any]:
        return value if isinstance(value := self.get(name), dict) else {}


def number(value: Any) -> float:
    """A positive number, perhaps written as text, else 0."""
    try:
        return float(value) if 0 < float(value) < 2**40 else 0
    except (TypeError, ValueError, OverflowError):
        return 0

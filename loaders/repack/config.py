"""A model's config, with Transformers' defaults filled in and every key accounted for."""

import re
from collections.abc import Mapping
from typing import Any

from loaders.errors import LoadstoneError
from loaders.facts import LAYER_LIMIT
from loaders.repack.stored import refusal

LARGEST_SIZE = 2**24
LARGEST_NUMBER = 1e30  # GGUF keeps it in float32
SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
)
_READ_BY_ALL = (
    *SIZES,
    *"""
    model_type num_key_value_heads head_dim rope_parameters rope_scaling partial_rotary_factor
    layer_types quantization_config
    """.split(),
)
# Keys about training, generating, tokens and the file's origin. None changes a forward pass.
_OF_NO_EFFECT = re.compile(
    r"""_.* | .*(_version|_token_ids?|_token_index|dropout|pdrop) | (output|unsloth|forced)_.*
    | architectures | (torch_)?dtype | initializer_range | use_cache | cache_implementation
    | pretraining_tp | gradient_checkpointing | router_(aux_loss_coef|jitter_noise)
    | (max|model_max)_(seq_len|sequence_length|length) | seq_length | sliding_window_size
    | is_llama_config | transformers\.js_config | (model_)?name(_or_path)? | tokenizer_class
    | use_flash_att.* | attn_implementation | id2label | label2id | return_dict | is_decoder
    | task_specific_params | keys_to_ignore_at_inference | tie_encoder_decoder | do_sample
    | temperature | top_[kp] | typical_p | .*_penalty | num_(beams|beam_groups|return_sequences)
    | (min|max)_(length|new_tokens)""",
    re.VERBOSE,
)


class Config:
    """`defaults` names the keys that are read. `fixed` has the only values that others may take."""

    def __init__(
        self, values: Mapping[str, Any], defaults: Mapping[str, Any], fixed: Mapping[str, Any]
    ) -> None:
        self._values = {**defaults, **values}
        for key, value in self._values.items():
            if key in fixed:
                is_known = value in fixed[key]
            else:  # a switch that is off asks for nothing new
                is_known = key in defaults or key in _READ_BY_ALL or value in (None, False, [], {})
            if not is_known and not _OF_NO_EFFECT.fullmatch(key):
                raise unknown_setting(key, value)
        sizes = [self.size(key) for key in SIZES]
        self.vocabulary, self.width, self.feed_forward, self.layers, self.heads = sizes
        if self.layers > LAYER_LIMIT:
            raise unknown_setting("num_hidden_layers", self.layers)
        self.kv_heads = self.size("num_key_value_heads", self.heads)
        self.head_size = self.size("head_dim", self.width // self.heads)
        self.context = self.size("max_position_embeddings")

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def size(self, key: str, default: int | None = None) -> int:
        if not 1 <= (size := self.number(key, default)) <= LARGEST_SIZE:
            raise unknown_setting(key, size)
        return int(size)

    def number(self, key: str, default: float | None = None) -> float:
        return positive(key, default if self.get(key) is None else self.get(key))


def positive(key: str, value: Any) -> float:
    if value is None:
        raise refusal(f"a config.json without {key}")
    try:
        if 1 / LARGEST_NUMBER < float(value) < LARGEST_NUMBER:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise unknown_setting(key, value)


def unknown_setting(key: str, value: Any) -> LoadstoneError:
    return refusal(f"the setting {key}={value!r:.80}")

"""A config read as one of the known architectures: its GGUF settings, and its tensors."""

import math
from dataclasses import replace
from typing import Any

import gguf

from loaders.repack.architectures import ARCHITECTURES, TEXT_HALVES
from loaders.repack.checkpoint import Checkpoint
from loaders.repack.config import Config, unknown_setting
from loaders.repack.formats.matrix import Matrix, Plain
from loaders.repack.layers import Scope, Tensors, expert_count
from loaders.repack.notes import CONTEXT_LIMIT_KEY
from loaders.repack.rope import Rope, rope_settings
from loaders.repack.stored import refusal

SLIDING, FULL = "sliding_attention", "full_attention"


class Model:
    def __init__(self, values: dict[str, Any]) -> None:
        kind = str(values.get("model_type") or "unnamed")
        if kind in TEXT_HALVES:
            shared = {
                key: values[key] for key in ("tie_word_embeddings", "auto_map") if key in values
            }
            kind, values = TEXT_HALVES[kind], (values.get("text_config") or {}) | shared
        if kind not in ARCHITECTURES:
            raise refusal(f"its {kind} architecture")
        self.architecture = architecture = ARCHITECTURES[kind]
        self.config = config = Config(values, architecture.defaults, architecture.fixed)
        own_class = (config.get("auto_map") or {}).get("AutoModelForCausalLM")
        # A class in another repository is written as owner/name--class.
        if own_class and own_class.rpartition("--")[2] not in architecture.own_code:
            raise unknown_setting("auto_map", own_class)
        if not architecture.has_free_head_size and config.heads * config.head_size != config.width:
            raise unknown_setting("head_dim", config.head_size)
        self._rope = Rope(config, rope_settings(config), architecture.scalings)

    def write_settings(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        writer.add_vocab_size(config.vocabulary)
        writer.add_embedding_length(config.width)
        writer.add_block_count(config.layers)
        writer.add_feed_forward_length(config.feed_forward)
        writer.add_head_count(config.heads)
        writer.add_head_count_kv(config.kv_heads)
        writer.add_key_length(config.head_size)
        writer.add_value_length(config.head_size)
        writer.add_layer_norm_rms_eps(config.number("rms_norm_eps"))
        self._rope.write(writer, self._attention_gain())
        self._write_context(writer)
        if "num_experts" in self.architecture.defaults:
            writer.add_expert_count(expert_count(config))
            writer.add_expert_used_count(config.size("num_experts_per_tok"))
            inner = config.size("moe_intermediate_size", config.feed_forward)
            writer.add_expert_feed_forward_length(inner)
        for key, add in (
            ("attn_logit_softcapping", writer.add_attn_logit_softcapping),
            ("final_logit_softcapping", writer.add_final_logit_softcapping),
        ):
            if config.get(key) or self.architecture.defaults.get(key):  # the latter is always on
                add(config.number(key))

    def tensors(self, checkpoint: Checkpoint) -> Tensors:
        config = self.config
        model = Scope(checkpoint, config, self.architecture.norm_offset)
        yield from self._rope.tensors()
        embedding = model.matrix("model.embed_tokens", config.vocabulary, config.width)
        yield replace(model.joined("token_embd", [embedding]), role="table")
        for number in range(config.layers):
            layer = replace(model, source=f"model.layers.{number}.", target=f"blk.{number}.")
            for piece in self.architecture.pieces:
                yield from piece(layer)
        yield model.norm("output_norm", "model.norm")
        if not self.architecture.has_output:
            checkpoint.leave_out("lm_head")
        elif model.has("lm_head") or not config.get("tie_word_embeddings"):
            output = model.matrix("lm_head", config.vocabulary, config.width)
            if not _is_same_tensor(output, embedding):
                yield replace(model.joined("output", [output]), role="table")

    def _attention_gain(self) -> float:
        """llama.cpp has Gemma's scale of queries in its code. RoPE's gain makes up the rest."""
        config, large = self.config, self.architecture.layers_of_27b
        if not large:
            return 1
        share = max(config.width // config.heads, 1)
        built_in = share if config.layers == large else config.head_size
        return math.sqrt(math.sqrt(built_in / config.number("query_pre_attn_scalar")))

    def _write_context(self, writer: gguf.GGUFWriter) -> None:
        config, sliding = self.config, self._sliding_layers()
        window = config.size("sliding_window") if any(sliding) else config.context
        if not self.architecture.has_windows:
            writer.add_context_length(min(window, config.context))
            if window < config.context:
                writer.add_uint32(CONTEXT_LIMIT_KEY, window)
            return
        if not any(sliding):  # llama.cpp would abort
            raise refusal(f"a {self.architecture.name} with no sliding window")
        writer.add_context_length(config.context)
        writer.add_sliding_window(window)
        writer.add_sliding_window_pattern(sliding)
        if "rope_local_base_freq" in self.architecture.defaults:
            local = {"rope_theta": config.get("rope_local_base_freq")}
            local |= rope_settings(config, SLIDING)
            writer.add_rope_freq_base_swa(Rope(config, local, ()).theta)

    def _sliding_layers(self) -> list[bool]:
        config, layers = self.config, range(self.config.layers)
        kinds = config.get("layer_types")
        if kinds and (len(kinds) != config.layers or not set(kinds) <= {SLIDING, FULL}):
            raise unknown_setting("layer_types", kinds)
        if not config.get("sliding_window") or config.get("use_sliding_window") is False:
            return [False for _ in layers]
        if kinds and (self.architecture.has_windows or config.get("use_sliding_window")):
            return [kind == SLIDING for kind in kinds]
        period = config.get("sliding_window_pattern") and config.size("sliding_window_pattern")
        return [not period or (number + 1) % period != 0 for number in layers]


def _is_same_tensor(one: Matrix, other: Matrix) -> bool:
    """A pickle keeps tied weights under both names."""
    return isinstance(one, Plain) and isinstance(other, Plain) and one.tensor == other.tensor

"""The pieces that layers are made of. Each finds its tensors in a checkpoint and names them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from loaders.repack.checkpoint import Checkpoint
from loaders.repack.config import Config
from loaders.repack.encoding import Vector, Weight, interleave_rotary
from loaders.repack.formats import has_matrix, open_matrix
from loaders.repack.formats.matrix import Matrix, Plain
from loaders.repack.stored import refusal

Tensors = Iterator[Weight | Vector]


@dataclass(frozen=True)
class Scope:
    """A layer or the whole model, under its prefix in the checkpoint and in the GGUF."""

    checkpoint: Checkpoint
    config: Config
    norm_offset: int
    source: str = ""
    target: str = ""

    def has(self, module: str) -> bool:
        return has_matrix(self.checkpoint, self.source + module)

    def norm(self, target: str, module: str, size: int = 0) -> Vector:
        stored = self.checkpoint.take(f"{self.source}{module}.weight", (size or self.config.width,))
        values = stored.read_float32() + np.float32(self.norm_offset)
        return Vector(f"{self.target}{target}.weight", values)

    def matrix(self, module: str, outputs: int, inputs: int, *, has_bias: bool = False) -> Matrix:
        matrix = open_matrix(self.checkpoint, self.source + module, outputs, inputs)
        bias = f"{self.source}{module}.bias"
        # AutoGPTQ gave every layer a bias of zeros.
        is_stray = not has_bias and bias in self.checkpoint
        if is_stray and self.checkpoint.take(bias).read_float32().any():
            raise refusal(f"the unknown tensor {bias}")
        return matrix

    def joined(self, target: str, parts: list[Matrix]) -> Weight:
        shape = sum(part.outputs for part in parts), parts[0].inputs
        return Weight(f"{self.target}{target}.weight", shape, parts)

    def linear(
        self, target: str, module: str, shape: tuple[int, int], bias: object, rotary_head: int = 0
    ) -> Tensors:
        matrix = self.matrix(module, *shape, has_bias=bool(bias))
        yield replace(self.joined(target, [matrix]), rotary_head=rotary_head)
        if bias:
            values = self.checkpoint.take(f"{self.source}{module}.bias", shape[:1]).read_float32()
            values = interleave_rotary(values, rotary_head) if rotary_head else values
            yield Vector(f"{self.target}{target}.bias", values)


def norms(layer: Scope) -> Tensors:
    yield layer.norm("attn_norm", "input_layernorm")
    yield layer.norm("ffn_norm", "post_attention_layernorm")


def norms_on_both_sides(layer: Scope) -> Tensors:
    yield layer.norm("attn_norm", "input_layernorm")
    yield layer.norm("post_attention_norm", "post_attention_layernorm")
    yield layer.norm("ffn_norm", "pre_feedforward_layernorm")
    yield layer.norm("post_ffw_norm", "post_feedforward_layernorm")


def head_norms(layer: Scope) -> Tensors:
    for each in "qk":
        yield layer.norm(f"attn_{each}_norm", f"self_attn.{each}_norm", layer.config.head_size)


def attention(layer: Scope, *, interleaved: bool = False, qkv_biases: bool = False) -> Tensors:
    config, biases = layer.config, layer.config.get("attention_bias") and not qkv_biases
    for each, outputs in _projections(config).items():
        head = config.head_size if interleaved and each != "v" else 0
        names = f"attn_{each}", f"self_attn.{each}_proj"
        yield from layer.linear(*names, (outputs, config.width), qkv_biases or biases, head)
    shape = config.width, config.heads * config.head_size
    yield from layer.linear("attn_output", "self_attn.o_proj", shape, biases)


def feed_forward(layer: Scope) -> Tensors:
    config = layer.config
    for each, shape in _feed_forward_shapes(config.feed_forward, config.width).items():
        yield from layer.linear(f"ffn_{each}", f"mlp.{each}_proj", shape, config.get("mlp_bias"))


def fused_projections(layer: Scope) -> Tensors:
    """Phi-3 keeps several projections in one matrix, as its GGUF does. EXL2 cuts them apart."""
    config, width, inner = layer.config, layer.config.width, layer.config.feed_forward
    for target, block, fused, pieces in (
        ("attn_qkv", "self_attn", "qkv", _projections(config)),
        ("ffn_up", "mlp", "gate_up", {"gate": inner, "up": inner}),
    ):
        if not layer.has(f"{block}.{next(iter(pieces))}_proj"):
            pieces = {fused: sum(pieces.values())}
        parts = [layer.matrix(f"{block}.{each}_proj", rows, width) for each, rows in pieces.items()]
        yield layer.joined(target, parts)
    yield from layer.linear("attn_output", "self_attn.o_proj", (width, width), bias=False)
    yield from layer.linear("ffn_down", "mlp.down_proj", (width, inner), bias=False)


def experts(layer: Scope) -> Tensors:
    config = layer.config
    count, inner = expert_count(config), config.size("moe_intermediate_size", config.feed_forward)
    block = "block_sparse_moe" if layer.has("block_sparse_moe.gate") else "mlp"
    router = layer.joined("ffn_gate_inp", [layer.matrix(f"{block}.gate", count, config.width)])
    yield replace(router, role="router")
    for each, shape in _feed_forward_shapes(inner, config.width).items():
        if f"{layer.source}{block}.experts.gate_up_proj" in layer.checkpoint:
            parts = _stacked_experts(layer, f"{layer.source}{block}.experts", each, shape)
        else:
            numbered = {"gate": "w1", "down": "w2", "up": "w3"}[each]
            name = numbered if layer.has(f"{block}.experts.0.{numbered}") else f"{each}_proj"
            parts = [layer.matrix(f"{block}.experts.{n}.{name}", *shape) for n in range(count)]
        yield replace(layer.joined(f"ffn_{each}_exps", parts), shape=(count, *shape))


def expert_count(config: Config) -> int:
    return config.size("num_local_experts", config.get("num_experts"))


def _stacked_experts(layer: Scope, module: str, each: str, shape: tuple[int, int]) -> list[Matrix]:
    """Transformers 5 keeps all experts in one tensor, each one's gate above its up."""
    count, (rows, inputs) = expert_count(layer.config), shape
    name, height = (
        (f"{module}.down_proj", rows) if each == "down" else (f"{module}.gate_up_proj", 2 * rows)
    )
    stack = layer.checkpoint.take(name, (count, height, inputs))
    flat = replace(stack, shape=(count * height, inputs))
    starts = range(rows if each == "up" else 0, count * height, height)
    return [Plain(name, flat.rows(start, start + rows)) for start in starts]


def _projections(config: Config) -> dict[str, int]:
    keys = config.kv_heads * config.head_size
    return {"q": config.heads * config.head_size, "k": keys, "v": keys}


def _feed_forward_shapes(inner: int, width: int) -> dict[str, tuple[int, int]]:
    return {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}

"""Checks a checkpoint against the modules that ExLlamaV3 has built for it, before they load.

The library would pad a matrix that is too small with zeros, and go without a missing bias.
It reports by name any missing tensor of the kinds that are not checked here.
"""

from pathlib import Path

from exllamav3.model.model import Model
from exllamav3.modules.attn import Attention
from exllamav3.modules.embedding import Embedding
from exllamav3.modules.layernorm import LayerNorm
from exllamav3.modules.linear import Linear
from exllamav3.modules.module import Module
from exllamav3.modules.rmsnorm import RMSNorm
from exllamav3.modules.transformer import ParallelDecoderBlock, TransformerBlock

from loaders.engines.exl_checkpoint import ANY, Checkpoint, kind_of

TILE = 16  # EXL3 codes squares of weights


def check_tensors(model: Model, folder: Path) -> None:
    def rename(name: str) -> str:
        for old, new in model.config.get_tensor_name_fixes().items():
            name = name.removesuffix(old) + new if name.endswith(old) else name
        return name

    checkpoint = Checkpoint(folder, rename)
    parts: list[Module] = list(model)
    sizes = _norm_sizes(model, parts)
    # No config says which have a bias, but one layer's shows that another's is missing.
    biased = {kind_of(part.key) for part in parts if f"{part.key}.bias" in checkpoint}
    for part in parts:
        if isinstance(part, Linear):
            _check_linear(checkpoint, part, has_bias=kind_of(part.key) in biased)
        elif isinstance(part, Embedding) and f"{part.key}.trellis" not in checkpoint:
            checkpoint.expect(f"{part.key}.weight", (part.vocab_size, part.hidden_size))
        elif isinstance(part, RMSNorm) and not part.unweighted:
            checkpoint.expect(part.tensor_key, *sizes.get(part.key, ()))
        elif isinstance(part, LayerNorm):
            checkpoint.expect(f"{part.key}.weight", *sizes.get(part.key, ()))
    checkpoint.finish()


def _norm_sizes(model: Model, parts: list[Module]) -> dict[str, list[tuple[int, ...]]]:
    """A norm does not know its size, so it is told by where it stands."""
    wide: list[Module] = model.modules[-2:-1]
    sizes: dict[str, list[tuple[int, ...]]] = {}
    for part in parts:
        if isinstance(part, TransformerBlock):
            wide += [part.attn_norm, part.attn_post_norm, part.mlp_norm, part.mlp_post_norm]
        elif isinstance(part, ParallelDecoderBlock):
            wide.append(part.input_norm)
        elif isinstance(part, Attention):
            size = part.head_dim
            for norm, heads in ((part.q_norm, part.num_q_heads), (part.k_norm, part.num_kv_heads)):
                if norm:
                    sizes[norm.key] = [(size,), (heads * size,), (heads, size)]
    width = next(part.hidden_size for part in parts if isinstance(part, Embedding))
    plain = (norm for norm in wide if norm and getattr(norm, "groups", 1) == 1)
    return sizes | {norm.key: [(width,)] for norm in plain}


def _check_linear(checkpoint: Checkpoint, linear: Linear, *, has_bias: bool) -> None:
    """In the order in which the library looks."""
    outputs, inputs = linear.out_features_unpadded, linear.in_features_unpadded
    stems = [key for key in (linear.key, linear.alt_key) if isinstance(key, str)]
    coded = [s for s in stems if f"{s}.trellis" in checkpoint or f"{s}.svh" in checkpoint]
    plain = [stem for stem in stems if f"{stem}.weight" in checkpoint]
    if coded:
        _check_exl3(checkpoint, coded[0], linear.in_features, linear.out_features)
    elif plain and not linear.is_sliced:
        shapes = ((outputs, inputs), (linear.out_features, linear.in_features))
        order = 1 if linear.transposed_load else -1
        checkpoint.expect(f"{plain[0]}.weight", *(shape[::order] for shape in shapes))
    elif plain:
        checkpoint.expect(f"{plain[0]}.weight")
    elif isinstance(linear.alt_key, list):  # several matrices, side by side
        for stem in linear.alt_key:
            checkpoint.expect(f"{stem}.weight", (ANY, inputs))
    elif f"{linear.fkey}.weight" in checkpoint:
        name = f"{linear.fkey}.weight"
        checkpoint.expect(name, (ANY, ANY))
        if linear.frange and not linear.fdequant and checkpoint.shape(name)[0] < linear.frange[1]:
            raise checkpoint.misshapen(name, f"too few rows for {linear.key}")
    elif fused := [n for n in (linear.fkey, f"{linear.fkey}_blocks") if n in checkpoint]:
        checkpoint.expect(fused[0])
    else:
        checkpoint.expect(f"{linear.key}.weight")
    if has_bias:
        checkpoint.expect(f"{linear.key}.bias", (outputs,), (linear.out_features,))


def _check_exl3(checkpoint: Checkpoint, stem: str, inputs: int, outputs: int) -> None:
    checkpoint.expect(f"{stem}.trellis", (inputs // TILE, outputs // TILE, ANY))
    for signs, size in (("su", inputs), ("sv", outputs)):
        if f"{stem}.{signs}" in checkpoint:  # early files pack them, 16 to a word
            checkpoint.expect(f"{stem}.{signs}", (size // 16,))
        else:
            checkpoint.expect(f"{stem}.{signs}h", (size,))

"""Checks a checkpoint against the modules that ExLlamaV2 has built for it, before they load."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from exllamav2.config import ExLlamaV2Config
from exllamav2.embedding import ExLlamaV2Embedding
from exllamav2.headnorm import ExLlamaV2HeadNorm
from exllamav2.linear import ExLlamaV2Linear
from exllamav2.model import ExLlamaV2
from exllamav2.module import ExLlamaV2Module
from exllamav2.parallel_decoder import ExLlamaV2ParallelDecoder
from exllamav2.pos_embedding import ExLlamaV2PosEmbedding

from loaders.engines.exl_checkpoint import ANY, Checkpoint
from loaders.engines.exl_config import ModelConfig, unsupported

MATRICES = ("q_weight", "qweight", "weight")  # EXL2, GPTQ and unquantised


def open_checkpoint(folder: Path, config: ExLlamaV2Config) -> Checkpoint:
    """The library would read every safetensors file in the folder, even another model's."""

    def rename(name: str) -> str:
        for old, new in config.arch.keymap or ():  # $ stands for the start
            name = f"${name}".replace(old, new).removeprefix("$")
        return name

    checkpoint = Checkpoint(folder, rename)
    config.tensor_file_map, config.checkpoint_fused_mlp = checkpoint.places, False
    return checkpoint


def check_tensors(model: ExLlamaV2, checkpoint: Checkpoint, stated: ModelConfig) -> None:
    config, parts = model.config, list(_parts(model))
    linears = [part for part in parts if isinstance(part, ExLlamaV2Linear)]
    fused_rows = {part.f_key: part.f_end for part in sorted(linears, key=lambda p: p.f_end or 0)}
    is_tied = stated.values.get("tie_word_embeddings", stated.text.get("tie_word_embeddings"))
    norms_have_biases = config.arch.lm.norm == "layernorm" and config.arch.lm.mlp_bias
    for part in parts:
        weight = f"{part.key}.weight"
        if isinstance(part, ExLlamaV2Linear):
            # For some architectures it takes the embedding for a missing output layer, tied or not.
            if not (part.alt_key and is_tied is not False and not _has(checkpoint, part.key)):
                _check_linear(checkpoint, part, config, fused_rows[part.f_key])
        elif isinstance(part, ExLlamaV2Embedding):
            checkpoint.expect(weight, (config.vocab_size, config.hidden_size))
        elif isinstance(part, ExLlamaV2PosEmbedding):
            checkpoint.expect(weight, (ANY, config.hidden_size))
        elif isinstance(part, ExLlamaV2HeadNorm):
            checkpoint.expect(weight, (part.head_dim,), (part.num_heads, part.head_dim))
        else:
            checkpoint.expect(weight, (config.hidden_size,))
            if norms_have_biases or f"{part.key}.bias" in checkpoint:
                checkpoint.expect(f"{part.key}.bias", (config.hidden_size,))
    checkpoint.finish()


def _parts(model: ExLlamaV2) -> Iterator[ExLlamaV2Module]:
    for module in model.modules:
        yield from module.submodules or [module]
        if isinstance(module, ExLlamaV2ParallelDecoder):
            yield module.input_layernorm


def _has(checkpoint: Checkpoint, stem: str) -> bool:
    return any(f"{stem}.{part}" in checkpoint for part in (*MATRICES, "q_scale", "scales"))


def _check_linear(
    checkpoint: Checkpoint,
    linear: ExLlamaV2Linear,
    config: ExLlamaV2Config,
    fused_rows: int,
) -> None:
    stem, inputs = linear.key, linear.in_features
    outputs = linear.out_features - linear.padding
    # GPT-2 stores its matrices transposed, but not its output layer.
    order = -1 if config.arch.orig_weights_transposed and linear.has_bias else 1
    if linear.f_key in checkpoint or f"{linear.f_key}.weight" in checkpoint:
        stem, width = linear.f_key, inputs * outputs // (linear.f_end - linear.f_beg)
        name, outputs = stem if stem in checkpoint else f"{stem}.weight", fused_rows
        checkpoint.expect(name, (outputs, width)[::order])
    elif any(f"{stem}.{part}" in checkpoint for part in ("q_weight", "q_scale")):
        outputs = linear.out_features
        _check_exl2(checkpoint, stem, inputs, outputs)
    elif any(f"{stem}.{part}" in checkpoint for part in ("qweight", "scales")):
        groups = checkpoint.expect_gptq(stem, inputs, outputs)
        # It infers the size, as a power of two, and steps by 32.
        size = max(int(checkpoint.gptq.get("group_size") or 0), 0) or inputs // max(groups, 1)
        if groups > 1 and (size < 32 or size & (size - 1)):
            raise unsupported(f"group size of {size}")
    else:
        checkpoint.expect(f"{stem}.weight", (outputs, inputs)[::order])
    if linear.has_bias:
        checkpoint.expect(f"{stem}.bias", (outputs,))


def _check_exl2(checkpoint: Checkpoint, stem: str, inputs: int, outputs: int) -> None:
    groups = (checkpoint.shape(f"{stem}.q_scale") or (ANY,))[0]
    checkpoint.expect(f"{stem}.q_weight", (ANY, outputs))
    checkpoint.expect(f"{stem}.q_invperm", (inputs,))
    checkpoint.expect(f"{stem}.q_scale", (ANY, outputs // 8))
    checkpoint.expect(f"{stem}.q_scale_max", (groups,))
    checkpoint.expect(f"{stem}.q_groups", (max(2 * groups, ANY),))
    if (shape := checkpoint.shape(f"{stem}.q_weight")) and f"{stem}.q_groups" in checkpoint:
        # Each group is its bits and its first packed row, which the kernels read as unsigned.
        bits, starts = checkpoint.read(f"{stem}.q_groups").view(np.uint16).reshape(-1, 2).T
        rows = np.diff(starts.astype(int), append=shape[0]) * 32 // np.maximum(bits, 1)
        if rows.sum() != inputs:
            raise checkpoint.misshapen(f"{stem}.q_weight", f"{rows.sum()} inputs, not {inputs}")

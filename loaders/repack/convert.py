"""Writes an unquantised model folder as one GGUF file with the same weights.

One tensor is in memory at a time, and the folder is only read. Whatever is not known to map
exactly is refused before anything is written.
"""

import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from loaders.model_folder import damaged, read_json
from loaders.protocol import Repack
from loaders.repack.checkpoint import STORAGE, StoredTensor, read_checkpoint, refusal
from loaders.repack.llama import Llama, TensorRule, interleave_rotary
from loaders.repack.tokenizer import write_tokenizer
from loaders.runtime.engine import Report

ARCHITECTURES = {"llama": Llama, "mistral": Llama}
STAGE = "Repacking as GGUF"


def repack(request: Repack, report: Report) -> None:
    source, target = request.source, request.target
    report(STAGE, 0.0)
    folder = Path(source)
    config = read_json(folder / "config.json")
    if config.get("model_type") not in ARCHITECTURES:
        raise refusal(f"its {config.get('model_type')} architecture")
    model = ARCHITECTURES[config["model_type"]](config)
    stored = read_checkpoint(folder)
    rules = list(model.tensor_rules(has_output="lm_head.weight" in stored))
    _check_tensors(folder, rules, stored)

    writer = gguf.GGUFWriter(target, model.name)
    writer.add_name(folder.name)
    model.write_settings(writer)
    write_tokenizer(writer, folder, model.vocab_size)
    computed = model.computed_tensors()
    for name, values in computed.items():
        writer.add_tensor_info(name, values.shape, values.dtype, values.nbytes)
    for rule in rules:
        dtype = _written_type(stored[rule.source])
        size = math.prod(rule.shape) * STORAGE[dtype].itemsize
        kind = gguf.GGMLQuantizationType[dtype]
        writer.add_tensor_info(rule.target, rule.shape, STORAGE[dtype], size, kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for values in computed.values():
            writer.write_tensor_data(values)
        for done, rule in enumerate(rules, 1):
            writer.write_tensor_data(_converted(rule, stored[rule.source]))
            report(STAGE, done / len(rules))
    finally:
        writer.close()


def _check_tensors(folder: Path, rules: list[TensorRule], stored: dict[str, StoredTensor]) -> None:
    known = {rule.source for rule in rules}
    for name, tensor in stored.items():
        # Old checkpoints saved the rotary frequencies, which follow from the config.
        if name not in known and not name.endswith("rotary_emb.inv_freq"):
            raise refusal(f"the unknown tensor {name}")
        if tensor.dtype not in STORAGE:
            raise refusal(f"the {tensor.dtype} tensor {name}")
    for rule in rules:
        if rule.source not in stored:
            raise damaged(folder, f"lacks the tensor {rule.source}")
        if stored[rule.source].shape != rule.shape:
            raise damaged(folder, f"has the wrong shape for {rule.source}")


def _written_type(tensor: StoredTensor) -> str:
    """llama.cpp wants norms and biases in float32, which holds the narrower types exactly."""
    return "F32" if len(tensor.shape) == 1 else tensor.dtype


def _converted(rule: TensorRule, tensor: StoredTensor) -> NDArray[Any]:
    values = tensor.read() if _written_type(tensor) == tensor.dtype else tensor.read_float32()
    if rule.rotary_heads:
        values = interleave_rotary(values, rule.rotary_heads)
    return np.ascontiguousarray(values)

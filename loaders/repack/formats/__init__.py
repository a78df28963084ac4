"""Reads a layer's weights, however they are quantised. The tensors' names tell the format."""

from collections.abc import Callable
from itertools import chain

from loaders.repack.checkpoint import Checkpoint
from loaders.repack.formats.aqlm import Aqlm
from loaders.repack.formats.exl2 import Exl2
from loaders.repack.formats.hqq import Hqq
from loaders.repack.formats.integer import open_integer
from loaders.repack.formats.matrix import Matrix, Plain
from loaders.repack.stored import refusal

METHODS = ("gptq", "awq", "auto-round", "exl2", "hqq", "aqlm")
# Either tensor will do as a sign, so that a missing one is reported under its own name.
READERS: dict[tuple[str, str], Callable[[Checkpoint, str, int, int], Matrix]] = {
    ("qweight", "qzeros"): open_integer,
    ("q_weight", "q_groups"): Exl2,
    ("W_q", "nbits"): Hqq,
    ("codes", "codebooks"): Aqlm,
}


def check_method(checkpoint: Checkpoint) -> None:
    method = checkpoint.quantisation.get("quant_method")
    if method and str(method).lower() not in METHODS:
        raise refusal(f"its {method} quantisation")


def has_matrix(checkpoint: Checkpoint, module: str) -> bool:
    return any(f"{module}.{part}" in checkpoint for part in chain(["weight"], *READERS))


def open_matrix(checkpoint: Checkpoint, module: str, outputs: int, inputs: int) -> Matrix:
    for parts, reader in READERS.items():
        if any(f"{module}.{part}" in checkpoint for part in parts):
            return reader(checkpoint, module, outputs, inputs)
    return Plain(module, checkpoint.take(f"{module}.weight", (outputs, inputs)))

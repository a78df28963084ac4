"""Rounds keys and values to 8 or 4 bits, in blocks of 32 numbers that share a scale."""

import functools

import torch
from torch import Tensor

BLOCK = 32


class BlockCodec:
    """A packed block is bytes: a 16-bit scale, then its codes."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def pack(self, states: Tensor) -> Tensor:
        blocks = states.float().unflatten(-1, (-1, BLOCK)) @ rotation(states.device)
        largest = 2 ** (self.bits - 1) - 1
        scales = blocks.abs().amax(-1, keepdim=True) / largest
        scales = scales.clamp_max(torch.finfo(torch.float16).max).half()
        codes = (blocks / scales.float().clamp_min(1e-12)).round().clamp(-largest, largest)
        codes = codes.to(torch.int8)
        if self.bits == 4:
            low, high = codes.chunk(2, -1)
            codes = (low & 15) | (high << 4)
        return torch.cat([scales.view(torch.int8), codes], -1).flatten(-2)

    def unpack(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        blocks = rows.unflatten(-1, (-1, 2 + BLOCK * self.bits // 8))
        scales, codes = blocks[..., :2].contiguous().view(torch.float16), blocks[..., 2:]
        if self.bits == 4:
            codes = torch.cat([(codes << 4) >> 4, codes >> 4], -1)  # the shifts restore the sign
        return torch.matmul(codes.float().mul_(scales), rotation(rows.device)).flatten(-2).to(dtype)


@functools.cache
def rotation(device: torch.device) -> Tensor:
    """Hadamard's, its own inverse. It spreads an outlier, which would set a whole block's scale."""
    matrix = torch.ones(1, 1)
    while len(matrix) < BLOCK:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix.div(BLOCK**0.5).to(device)

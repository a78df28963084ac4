"""GGUF's blocks of 32 whole numbers and one float16 scale, filled without any rounding.

Q4_1 would hold an asymmetric 4-bit group in less room than Q5_0, but it rounds the offset, and a
CPU reads prompts four times slower with it.
"""

from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

BLOCK = 32
BITS = {Kind.Q4_0: 4, Kind.Q5_0: 5, Kind.Q8_0: 8}  # of a signed whole number; the smallest first


def smallest_holding(least: int, most: int) -> Kind | None:
    fitting = (kind for kind, bits in BITS.items() if max(-least, most + 1) <= 2 ** (bits - 1))
    return next(fitting, None)


def pack_blocks(kind: Kind, steps: NDArray[Any], scales: NDArray[Any]) -> NDArray[np.uint8]:
    """`steps` is [rows, inputs] and `scales` [rows, blocks]. Returns each row's bytes."""
    rows = len(steps)
    codes = steps.astype(np.int8).view(np.uint8).reshape(-1, BLOCK)
    fields = [scales.astype("<f2", order="C").reshape(-1, 1).view(np.uint8)]
    if kind == Kind.Q8_0:
        fields.append(codes)
    else:
        codes += np.uint8(2 ** (BITS[kind] - 1))
        if kind == Kind.Q5_0:
            fields.append(np.packbits(codes >> np.uint8(4), bitorder="little").reshape(-1, 4))
            codes &= np.uint8(15)
        fields.append(codes[:, : BLOCK // 2] | codes[:, BLOCK // 2 :] << np.uint8(4))
    return np.concatenate(fields, axis=1).reshape(rows, -1)

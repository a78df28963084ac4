"""Whether a model's file should be mapped, or read.

For a CPU, llama.cpp copies some types of weights into an order that suits its kernels. A mapped
file stays resident beside that copy, which nearly doubles the process.
"""

import itertools
import math
import platform
import re
import struct
from collections import Counter

from loaders.protocol import Load

REARRANGED = {2, 12, 20, 39}  # ggml's types Q4_0, Q4_K, IQ4_NL and MXFP4
REARRANGED_ON_ARM = {8, 13, 14}  # Q8_0, Q5_K and Q6_K
LONGEST_HEADER, SAMPLE = 2**24, 100  # bytes, and tensors
# A layer's matrix in the header: its name and rank. Its sizes and its type follow.
_MATRIX = re.compile(rb"blk\.\d+\.\w+\.weight([\x02\x03])\0\0\0")


def should_map(request: Load) -> bool:
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    rearranged = REARRANGED | REARRANGED_ON_ARM if is_arm else REARRANGED
    return bool(request.gpu_layers) or _commonest_type(request.path) not in rearranged


def _commonest_type(path: str) -> int | None:
    """The tensors are searched for, since parsing a header means walking its vocabulary."""
    weights = Counter[int]()
    try:
        with open(path, "rb") as file:
            header = file.read(LONGEST_HEADER)
        for found in itertools.islice(_MATRIX.finditer(header), SAMPLE):
            *sizes, kind = struct.unpack_from(f"<{ord(found[1])}QI", header, found.end())
            weights[kind] += math.prod(sizes)
    except (OSError, struct.error):  # llama.cpp will say what is wrong with it
        return None
    return max(weights, key=weights.__getitem__, default=None)

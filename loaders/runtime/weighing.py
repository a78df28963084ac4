"""KL divergence over the whole vocabulary, between two models that are never loaded together.

The first keeps its rows in a file, and the second weighs its own against them. Both are rounded
alike, to 1/1024 of a nat, so equal rows give exactly 0. A token counts as at most 64 nats less
likely than the best, so one that is ruled out gives no infinity.
"""

import numpy as np
from numpy.typing import NDArray

from loaders.errors import LoadstoneError
from loaders.protocol import Weighing

STEPS_PER_NAT = 1024
FLOOR = 2**16 - 1

Depths = NDArray[np.uint16]  # for each token, how many steps it is below the likeliest


class Scales:
    def __init__(self, weighing: Weighing) -> None:
        self._weighing = weighing
        self._rows = {place: row for row, place in enumerate(weighing.places)}

    def see(self, place: int, logits: NDArray[np.float64]) -> float | None:
        """KL(kept, these) in nats, if it weighs and this is one of its places."""
        if place not in self._rows:
            return None
        path, size = self._weighing.file, self._weighing.vocabulary_size
        depths = _depths(logits, size)
        try:
            if self._weighing.keeps:
                with open(path, "ab") as file:
                    file.write(depths.tobytes())
                return None
            kept = np.fromfile(path, np.uint16, size, offset=self._rows[place] * depths.nbytes)
        except OSError as error:
            raise LoadstoneError(f"{path} cannot be used: {error.strerror}.") from error
        first, second = _logprobs(kept), _logprobs(depths)
        return max(0.0, float((np.exp(first) * (first - second)).sum()))


def _depths(logits: NDArray[np.float64], size: int) -> Depths:
    """Loaders pad one vocabulary to several sizes, and the padding is never likely."""
    depths = np.full(size, FLOOR, np.uint16)
    steps = (logits.max() - logits[:size]) * STEPS_PER_NAT
    depths[: len(steps)] = np.rint(np.minimum(steps, FLOOR))
    return depths


def _logprobs(depths: Depths) -> NDArray[np.float64]:
    row = depths.astype(np.float64) / -STEPS_PER_NAT
    row -= np.log(np.exp(row).sum())
    return row

"""KL divergence through a file, against its definition."""

import numpy as np
import pytest

from loaders.protocol import Weighing
from loaders.runtime.weighing import Scales

SIZE = 262_144


def weighed(first, second, file, places=(1,)):
    kept, other = (Scales(Weighing(str(file), places, len(first[0]), k)) for k in (True, False))
    assert [kept.see(place, row) for place, row in enumerate(first, 1)] == [None] * len(first)
    return [other.see(place, row) for place, row in enumerate(second, 1)]


def divergence(first, second):
    p, q = (row - np.logaddexp.reduce(row) for row in (first, second))
    return (np.exp(p) * (p - q)).sum()


@pytest.mark.parametrize("noise", [0.003, 0.1, 3])
def test_it_is_over_the_whole_vocabulary(noise, tmp_path):
    """These rows are so flat that their thousand likeliest tokens hold under a tenth of them."""
    random = np.random.default_rng(1)
    first = random.normal(size=(3, SIZE))
    second = first + random.normal(7, noise, first.shape)
    one, skipped, three = weighed(first, second, tmp_path / "rows", (1, 3))
    exact = [divergence(first[row], second[row]) for row in (0, 2)]
    assert ([one, three], skipped) == (pytest.approx(exact, rel=1e-4, abs=2e-7), None)
    assert (tmp_path / "rows").stat().st_size == 2 * 2 * SIZE


def test_padding_counts_for_nothing_and_a_ruled_out_token_gives_no_infinity(tmp_path):
    row = np.array([2.0, 1.0, 0.0])
    padded = np.append(row, [-np.inf, -np.inf])
    assert weighed([row], [padded], tmp_path / "longer") == [0]
    assert weighed([padded], [row], tmp_path / "shorter") == [0]
    assert 30 < weighed([row], [np.array([-np.inf, 1, 0])], tmp_path / "out")[0] < 64

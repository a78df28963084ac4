import pytest

from tests.engines.cases import Case
from tests.support.made import made
from tests.support.tiny import tiny_model

# Its kernels take rows of whole blocks, and its transforms only some sizes.
SIZES = {"hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.07}
ON_GPU = {"gpu_layers": (2,)}


def tiny(scratch):
    return made("quip", [(tiny_model(scratch / "tiny", **SIZES), {})])[0]


CASES = {"quip": Case("quip", tiny, load=ON_GPU, marks=(pytest.mark.gpu,))}

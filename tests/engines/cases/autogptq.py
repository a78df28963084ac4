import pytest

from tests.engines.cases import Case
from tests.support.made import made
from tests.support.tiny import tiny_model

ON_GPU = {"gpu_layers": (2,), "settings": {"dtype": "float16", "fp16_kernels": "on"}}


def tiny(scratch):
    return made("autogptq", [(tiny_model(scratch / "tiny"), {})])[0]


CASES = {
    "autogptq": Case("autogptq", tiny),
    "autogptq-gpu": Case("autogptq", tiny, load=ON_GPU, marks=(pytest.mark.gpu,)),
}

import pytest

from tests.engines.cases import Case
from tests.support.hqq_models import hqq_model
from tests.support.tiny import tiny_model

ON_GPU = {"gpu_layers": (2,), "settings": {"dtype": "float16"}}


def tiny(scratch):
    return hqq_model(tiny_model(scratch / "tiny"))


CASES = {
    "hqq": Case("hqq", tiny),
    "hqq-q8": Case("hqq", tiny, load={"cache_type": "q8"}),
    "hqq-gpu": Case("hqq", tiny, load=ON_GPU, marks=(pytest.mark.gpu,)),
}

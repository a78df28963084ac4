from tests.engines.cases import Case
from tests.support.engines import repacked
from tests.support.product import SMALL, real_model
from tests.support.tiny import tiny_model


def small(scratch):
    return repacked(real_model(SMALL), scratch)


def experts(scratch):
    return repacked(tiny_model(scratch / "tiny", "mixtral", num_local_experts=4), scratch)


CASES = {
    "llama.cpp": Case("llama.cpp", small),
    "llama.cpp-q8": Case("llama.cpp", small, load={"cache_type": "q8"}),
    "llama.cpp-experts": Case("llama.cpp", experts),
}

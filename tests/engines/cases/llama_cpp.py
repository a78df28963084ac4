from tests.engines.cases import Case
from tests.support.engines import repacked
from tests.support.product import SMALL, real_model


def small(scratch):
    return repacked(real_model(SMALL), scratch)


CASES = {
    "llama.cpp": Case("llama.cpp", small),
    "llama.cpp-q8": Case("llama.cpp", small, load={"cache_type": "q8"}),
}

"""The contract suite's ExLlama cases again, on the CPU, with stand-ins for the kernels."""

import pytest

from tests.engines import test_contract
from tests.support.exllama.on_cpu import STAND_INS, library_on_cpu

WITHOUT_STAND_IN = ("exllamav3-exl3",)
CASES = {
    name: case
    for name, case in test_contract.CASES.items()
    if case.loader in STAND_INS and name not in WITHOUT_STAND_IN
}
engine, tokens, saved = test_contract.engine, test_contract.tokens, test_contract.saved
globals().update(
    (name, test)
    for name, test in vars(test_contract).items()
    if name.startswith("test_") and "engine" in test.__code__.co_varnames
)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(scope="module")
def loaded(case, tmp_path_factory):
    with library_on_cpu(case.loader) as open_engine:
        yield open_engine(case.make(tmp_path_factory.mktemp("contract")), **case.load)

from functools import partial

import pytest

from tests.engines.cases import Case
from tests.support.exllama.models import gptq

on_gpu = partial(Case, "exllama", marks=(pytest.mark.gpu,))

CASES = {
    "exllama": on_gpu(gptq),
    "exllama-act-order": on_gpu(partial(gptq, packing={"act_order": True, "sym": False})),
}

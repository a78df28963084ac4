from functools import partial

import pytest

from tests.engines.cases import Case
from tests.support.exllama.models import WIDE_KEYS, exl2, gptq, plain

on_gpu = partial(Case, "exllamav2", marks=(pytest.mark.gpu,))
FLASH = {"settings": {"flash_attention": "on"}}

CASES = {
    "exllamav2": on_gpu(plain),
    "exllamav2-exl2-flash": on_gpu(exl2, load=FLASH),
    "exllamav2-gptq": on_gpu(partial(gptq, packing={"act_order": True})),
    "exllamav2-window": on_gpu(partial(plain, kind="mistral", sliding_window=8), load=FLASH),
    "exllamav2-autosplit": on_gpu(plain, load={"settings": {"autosplit": "on"}}),
    "exllamav2-fp8": on_gpu(exl2, load={"cache_type": "fp8"}),
    "exllamav2-q8": on_gpu(plain, load={"cache_type": "q8", "ctx_size": 301}),
    "exllamav2-q4": on_gpu(partial(exl2, **WIDE_KEYS), load={"cache_type": "q4"}),
}

from functools import partial

import pytest

from tests.engines.cases import Case
from tests.support.exllama.models import HYBRID, exl3, plain

on_gpu = partial(Case, "exllamav3", marks=(pytest.mark.gpu,))

CASES = {
    "exllamav3": on_gpu(plain),
    "exllamav3-exl3": on_gpu(exl3),
    "exllamav3-window": on_gpu(partial(plain, kind="mistral", sliding_window=24)),
    "exllamav3-recurrent": on_gpu(partial(plain, **HYBRID), can_rewind=False),
    "exllamav3-autosplit": on_gpu(plain, load={"settings": {"autosplit": "on"}}),
    "exllamav3-q8": on_gpu(plain, load={"cache_type": "q8"}),
    "exllamav3-q4": on_gpu(plain, load={"cache_type": "q4"}),
}

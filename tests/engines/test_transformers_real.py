"""SmolLM2 in each format, run as a user runs it."""

import sys

import pytest

from tests.benchmarks.memory import estimate_and_peak
from tests.support.product import OFFLINE, SMALL, real_model, reply_from
from tests.support.quantised import SENSIBLE_AQLM, cached

pytestmark = pytest.mark.long

FORMATS = {
    "gptq": {"group_size": 64},
    "awq": {"group_size": 64},
    "aqlm": SENSIBLE_AQLM,
    "bitsandbytes": {},
    "compressed-tensors": {},
    "fp8": {},
}


@pytest.fixture(params=[*FORMATS, "4bit", "8bit"])
def model(request):
    """Its folder, and the settings to load it with."""
    if request.param in FORMATS:
        return cached(SMALL, request.param, **FORMATS[request.param]), {"loader": "transformers"}
    return real_model(SMALL), {"loader": "transformers", "quantise": request.param}


def test_it_knows_the_capital_of_france_with_no_compiler_or_network(model, tmp_path):
    folder, settings = model
    flags = [f"--{name}={value}" for name, value in settings.items()]
    flags += ["--temperature=0", "--max-tokens=16"]
    bare = OFFLINE | {"PATH": str(tmp_path)}
    reply = reply_from(folder, "What is the capital of France?", *flags, data=tmp_path, env=bare)
    assert "Paris" in reply["text"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_the_estimate_is_near_the_workers_peak(model, request):
    folder, settings = model
    options = settings | {"ctx_size": 512, "threads": 1, "gpu_layers": 0}
    estimate, peak = estimate_and_peak(folder, options)
    varies = request.node.callspec.id in ("bitsandbytes", "4bit")  # by a quarter, between runs
    assert 0.85 <= estimate / peak <= (1.3 if varies else 1.15)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_rounding_a_wider_model_leaves_no_gaps_for_its_forwards_to_fill():
    options = {"loader": "transformers", "quantise": "8bit", "ctx_size": 512, "gpu_layers": 0}
    estimate, peak = estimate_and_peak(real_model(SMALL.replace("135", "360")), options)
    assert estimate == pytest.approx(peak, rel=0.15)

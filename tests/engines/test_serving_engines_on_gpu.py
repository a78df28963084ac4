"""vLLM and SGLang for real. `tests/run.py --gpu` installs them first where a GPU qualifies."""

import psutil
import pytest

from loaders.protocol import Delta, Generate, Message
from loaders.sampling import Sampling
from modules.planning.probe import probe_hardware
from modules.services import Services
from tests.support.engines import environment_of

pytestmark = pytest.mark.gpu

QUESTION = (Message("user", "What is the capital of France?"),)


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Delta))


@pytest.mark.parametrize("loader", ["vllm", "sglang"])
@pytest.mark.parametrize(
    "options",
    [{"batch_invariant": True}, {"throughput": True, "cache_type": "fp8", "quantise": "8bit"}],
    ids=["batch_invariant", "throughput"],
)
def test_it_answers_within_its_plan_and_gives_the_gpu_back(loader, options, small_model, tmp_path):
    environment_of(loader)
    services, before = Services(tmp_path), probe_hardware().gpus
    try:
        loaded = services.manager.load(
            services.library.at(small_model), {"loader": loader, **options}
        )
        assert loaded.warnings == ()
        greedy = Generate(QUESTION, Sampling(temperature=0, max_tokens=30))
        replies = [loaded.backend.generate(greedy) for _ in range(32)]
        assert all("Paris" in text_of(reply) for reply in replies)
        if "batch_invariant" in options:
            seeded = Generate(QUESTION, Sampling(temperature=1.5, seed=7, max_tokens=30))
            assert len(set(map(text_of, [loaded.backend.generate(seeded) for _ in range(8)]))) == 1
        for was, now in zip(before, probe_hardware().gpus, strict=True):
            assert (
                was.free_mib - now.free_mib <= loaded.plan.placement.mib_by_gpu.get(now.id, 0) + 256
            )
        family = psutil.Process().children(recursive=True)
    finally:
        services.manager.unload()
    assert not any(process.is_running() for process in family)

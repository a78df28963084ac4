import os
from dataclasses import replace

import pytest
from modules.planning.hardware import count_cores, find_amd_gpus, parse_nvidia_gpus

from loaders.errors import LoadstoneError
from loaders.protocol import LoadOptions
from loaders.registry import Gpu, Hardware, ModelFacts, find_loaders
from modules.planning.planner import rank_plans

LLAMA = ModelFacts("safetensors", "llama", 131_072)
CPU = Hardware("linux", 8, cpu_features=("avx2",))


def with_gpu(vendor, arch, cuda_version=0.0):
    return replace(CPU, gpus=(Gpu(vendor, "card", arch),), cuda_version=cuda_version)


def rank(model=LLAMA, hardware=CPU, missing=None, **options):
    return rank_plans(model, hardware, LoadOptions(**options), find_loaders(), missing or {})


@pytest.mark.parametrize(
    ("model", "hardware", "expected"),
    [
        (LLAMA, CPU, [("llama.cpp", True), ("transformers", False)]),
        (LLAMA, with_gpu("nvidia", "8.6"), [("transformers", False), ("llama.cpp", True)]),
        (ModelFacts("gguf", "qwen2"), CPU, [("llama.cpp", False)]),
        (ModelFacts("safetensors", "gpt2"), CPU, [("transformers", False)]),
        (ModelFacts("exl2", "llama"), CPU, []),
    ],
)
def test_every_loader_is_ranked_or_rejected_with_a_reason(model, hardware, expected):
    ranking = rank(model, hardware)
    assert [(plan.loader.id, plan.repack) for plan in ranking.plans] == expected
    reasons = [plan.reasons[0] for plan in ranking.plans] + list(ranking.rejected.values())
    assert len(reasons) == len(find_loaders())
    assert all(reasons)


def test_a_missing_loader_is_passed_over_with_its_reason():
    ranking = rank(missing={"llama.cpp": "No compiler."})
    assert [plan.loader.id for plan in ranking.plans] == ["transformers"]
    assert ranking.rejected == {"llama.cpp": "No compiler."}


def test_what_the_user_set_is_kept():
    (plan,) = rank(loader="llamacpp_HF", ctx_size=200_000, threads=3).plans
    assert (plan.loader.id, plan.ctx_size, plan.threads) == ("llama.cpp", 200_000, 3)
    assert "trained on 131072" in plan.reasons[-1]


def test_the_default_context_is_moderate_and_within_the_models():
    assert rank().plans[0].ctx_size == 8192
    assert rank(replace(LLAMA, trained_context=1024)).plans[0].ctx_size == 1024


def test_a_gpu_plan_says_that_it_is_untested():
    assert (
        "not yet been run on a GPU"
        in rank(hardware=with_gpu("amd", "gfx1100")).plans[0].reasons[-1]
    )


def test_an_unknown_loader_lists_the_known():
    with pytest.raises(LoadstoneError, match=r"llama\.cpp, transformers"):
        rank(loader="other")


@pytest.mark.parametrize(
    ("hardware", "llama_cpp", "torch"),
    [
        (CPU, "prebuilt cpu", "torch cpu"),
        (replace(CPU, cpu_features=("avx2", "avx512f")), "compiled native", "torch cpu"),
        (replace(CPU, cpu_features=("avx",)), "compiled native", "torch cpu"),
        (with_gpu("nvidia", "6.1", 13.0), "prebuilt cu124", "torch cu126"),
        (with_gpu("nvidia", "12.0", 13.0), "prebuilt cu130", "torch cu130"),
        (with_gpu("amd", "gfx1100"), "prebuilt rocm72", "torch rocm7.2"),
        (replace(with_gpu("apple", "m2"), os="macos"), "prebuilt metal", "default torch"),
    ],
)
def test_the_first_build_suits_the_machine(hardware, llama_cpp, torch):
    first = {spec.id: spec.builds(hardware)[0].name for spec in find_loaders()}
    assert first == {"llama.cpp": llama_cpp, "transformers": torch}


def test_gpus_are_read_from_the_drivers(tmp_path):
    table = "name, compute_cap, memory.total [MiB]\nTesla P40, 6.1, 24576\nGB10, 12.1, [N/A]\n"
    assert parse_nvidia_gpus(table) == (
        Gpu("nvidia", "Tesla P40", "6.1", 24576),
        Gpu("nvidia", "GB10", "12.1", 0),
    )
    for node, version in enumerate((0, 90010, 110000)):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(f"gfx_target_version {version}\n")
    assert [gpu.arch for gpu in find_amd_gpus(tmp_path)] == ["gfx90a", "gfx1100"]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="Linux only")
def test_a_containers_limit_caps_the_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert count_cores(tmp_path) == 64
    (tmp_path / "fs/cgroup").mkdir(parents=True)
    (tmp_path / "fs/cgroup/cpu.max").write_text("250000 100000\n")
    assert count_cores(tmp_path) == 3

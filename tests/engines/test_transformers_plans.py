"""What the transformers spec decides for GPUs, held to the pinned GPTQModel's own classes."""

import importlib
import inspect

import numpy as np
import pytest
import torch

from loaders.engines.transformers import kernels, rope
from loaders.engines.transformers.formats import gptq
from loaders.engines.transformers.spec import SPEC
from loaders.errors import LoadstoneError
from loaders.protocol import Load
from modules.planning.options import parse_options
from modules.planning.planner import rank_plans
from tests.support.catalogue import usual_catalogue
from tests.support.logits import logits
from tests.support.models import AQLM, AWQ, GPTQ, LLAMA_8B, LLAMA_70B, described, machine
from tests.support.quantised import quantised
from tests.support.tiny import tiny_model

HALF = LLAMA_8B | {"torch_dtype": "float16"}
AMPERE = machine("RTX 3090")


def verdict(quantisation, hardware=AMPERE, config=HALF, **options):
    """The plan, or why there is none."""
    specs = [spec for spec in usual_catalogue().specs if spec.id == SPEC.id]
    options, choose = parse_options(options, specs), usual_catalogue().chooser()
    ranking = rank_plans(described(config, quantisation), hardware, options, specs, choose=choose)
    return ranking.plans[0] if ranking.plans else ranking.rejected["transformers"]


@pytest.mark.parametrize(
    ("quantisation", "hardware", "options", "kernel", "cause"),
    [
        (GPTQ, AMPERE, {}, "marlin", "CUDA toolkit"),
        (AWQ, AMPERE, {}, "marlin", "CUDA toolkit"),
        (GPTQ | {"bits": 8, "desc_act": True}, AMPERE, {}, "marlin", "CUDA toolkit"),
        (GPTQ, machine("RTX 2080 Ti"), {}, "marlin", "CUDA toolkit"),
        (GPTQ | {"sym": False}, AMPERE, {}, "exllama", "symmetric"),
        (GPTQ, machine("RTX 3090", os="windows"), {}, "exllama", "Windows"),
        (AWQ, machine("RTX 2080 Ti"), {}, "exllama", "8.0, and the RTX 2080 Ti has 7.5"),
        (GPTQ | {"bits": 3}, AMPERE, {}, "torch", "3 bits"),
        (GPTQ | {"group_size": 1024}, AMPERE, {}, "torch", "groups of 1024"),
        (GPTQ, AMPERE, {"gpu_layers": 20}, "torch", "layers on the CPU"),
        (GPTQ, AMPERE, {"dtype": "float32"}, "torch", "float32"),
        (GPTQ, machine("Tesla P40"), {}, "torch", "slower on the Tesla P40"),
        (GPTQ, machine("Tesla P100"), {}, "torch", "Tesla P100 has 6.0"),
        (AWQ, machine("RX 7900"), {}, "torch", "NVIDIA"),
        (GPTQ, machine(), {}, "torch", "NVIDIA"),
    ],
)
def test_the_default_kernel_is_the_fastest_that_works(
    quantisation, hardware, options, kernel, cause
):
    plan = verdict(quantisation, hardware, **options)
    assert plan.settings["kernel"] == kernel
    assert cause in " ".join(plan.reasons)
    if kernel != "marlin":
        assert cause in verdict(
            quantisation,
            hardware,
            **options | {"kernel": "marlin", "gpu_layers": options.get("gpu_layers", -1)},
        )


def test_a_model_that_spills_to_the_cpu_loses_the_fast_kernels():
    plan = verdict(GPTQ, config=LLAMA_70B)
    assert (plan.settings["kernel"], plan.placement.uses_cpu) == ("torch", True)
    assert "no Marlin or ExLlama kernel, which cannot have layers on the CPU" in str(plan.reasons)
    assert "layers on the CPU" in verdict(GPTQ, config=LLAMA_70B, kernel="exllama")
    assert verdict(GPTQ, machine("RTX 3090", "RTX 3090"), LLAMA_70B).settings["kernel"] == "marlin"


def test_the_worker_falls_back_only_from_a_kernel_that_nobody_chose():
    def tried(plan, cpu_layers=0):
        return kernels.to_try(Load("", "", 16, 1, "f16", cpu_layers, (2,), plan.settings))

    assert tried(verdict(GPTQ)) == ["marlin", "exllama", "torch"]
    assert tried(verdict(GPTQ | {"sym": False})) == ["exllama", "torch"]
    assert tried(verdict(GPTQ), cpu_layers=1) == tried(verdict(GPTQ, kernel="torch")) == ["torch"]
    assert tried(verdict(GPTQ, kernel="marlin")) == ["marlin"]
    with pytest.raises(LoadstoneError, match="layers on the CPU"):
        tried(verdict(GPTQ, kernel="marlin"), cpu_layers=1)


@pytest.mark.parametrize(
    ("quantisation", "hardware", "config", "options", "cause"),
    [
        (None, AMPERE, {}, {"kernel": "marlin"}, "for GPTQ and AWQ"),
        (AWQ, AMPERE, {}, {"quantise": "4bit"}, "quantised already"),
        (None, machine("Tesla P40"), {}, {"quantise": "8bit"}, "compute capability 7.5"),
        (None, machine(os="macos"), {}, {"quantise": "4bit"}, "Intel Macs"),
        (None, machine("RTX 2080 Ti"), {}, {"flash_attention": "on"}, "capability 8.0"),
        (None, machine("MI50"), {}, {"flash_attention": "on"}, "no kernel for the MI50"),
        (None, AMPERE, {}, {"flash_attention": "on", "dtype": "float32"}, "16 bits"),
        (None, AMPERE, {}, {"lora": "adapter.gguf"}, "takes PEFT adapters"),
        (None, AMPERE, {}, {"alpha_value": 2, "rope_freq_base": 5e5}, "only one"),
        (None, AMPERE, {"model_type": "opt"}, {"alpha_value": 2}, "no rotary"),
        (None, AMPERE, {"rope_scaling": {"type": "yarn"}}, {"compress_pos_emb": 2}, "already"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(
    quantisation, hardware, config, options, cause
):
    assert cause in verdict(quantisation, hardware, HALF | config, gpu_layers=-1, **options)


def test_only_gptq_and_awq_need_the_extra_packages():
    fits = [SPEC.assess(described(HALF, each), machine(), {}) for each in (GPTQ, AWQ, AQLM, None)]
    assert [fit.needs_extra for fit in fits] == [True, True, False, False]


def test_quantising_at_load_fits_a_model_on_a_small_gpu():
    plans = [verdict(None, quantise=width) for width in (None, "8bit", "4bit")]
    tables, layers = 2 * 2 * 128256 * 4096 / 2**20, 6.98e9 / 8 / 2**20
    sizes = [plan.placement.gpus[0].weights for plan in plans]
    assert sizes == pytest.approx([tables + layers * bits for bits in (16, 8, 4.5)], rel=0.01)
    assert not verdict(None, machine("RTX 2080 Ti"), quantise="4bit").placement.uses_cpu


@pytest.mark.parametrize(
    ("settings", "tokens"),
    [
        ({"compress_pos_emb": 4}, 32768),
        ({"alpha_value": 2.5}, 16384),
        ({"compress_pos_emb": 1, "alpha_value": 1, "rope_freq_base": 0}, 8192),
    ],
)
def test_rope_scaling_stretches_the_context(settings, tokens):
    assert rope.reach(described(HALF), settings) == tokens
    assert (f"about {tokens}" in str(verdict(None, **settings).reasons)) == (tokens > 8192)


def kernel_class(name):
    module, _, attribute = gptq.CLASSES[name].partition(".")
    module = importlib.import_module(f"gptqmodel.nn_modules.qlinear.{module}")
    return module, getattr(module, attribute)


@pytest.mark.parametrize("name", ["marlin", "marlin for AWQ", "exllama"])
def test_the_kernels_limits_are_the_librarys(name):
    (module, real), ours = kernel_class(name), kernels.FAST[name.split()[0]]
    systems = {{"win32": "windows"}.get(each.value, each.value) for each in real.SUPPORTS_PLATFORM}
    assert (systems, real.SUPPORTS_BITS) == (set(ours.systems), list(ours.bits))
    assert list(kernels.GROUP_SIZES) == real.SUPPORTS_GROUP_SIZE
    assert (False in real.SUPPORTS_SYM) == (name != "marlin")
    if name == "marlin":
        assert module._MARLIN_MIN_CAPABILITY == (7, 5)
    elif name == "marlin for AWQ":
        assert module._AWQ_MARLIN_MIN_CAPABILITY == (8, 0)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("kernels") / "tiny", intermediate_size=128)


@pytest.mark.parametrize(
    ("name", "format"),
    [("marlin", "gptq"), ("marlin for AWQ", "awq"), ("exllama", "gptq"), ("exllama", "awq")],
)
def test_the_real_gpu_layers_accept_what_they_are_given(
    name, format, source, tmp_path, monkeypatch
):
    """Each is built and filled here. Only its compiled code, which needs a GPU, is left out."""
    (module, real), started = kernel_class(name), []
    signature = inspect.signature(real.post_init)

    def post_init(layer, *arguments):
        signature.bind(layer, *arguments)
        for scratch in arguments:
            scratch.get_slice(layer.temp_dq_size())
        started.append(layer)

    monkeypatch.setattr(module, "marlin_import_exception", None, raising=False)
    monkeypatch.setattr(real, "cached_validate_once", lambda: (True, None))
    monkeypatch.setattr(real, "post_init", post_init)
    monkeypatch.setattr(real, "forward", lambda layer, x: x.new_zeros(len(x), layer.out_features))
    monkeypatch.setattr(kernels, "to_try", lambda _: [name.split()[0]])
    options = {"act_order": True} if format == "gptq" else {}
    logits(quantised(source, tmp_path, format, **options), dtype="bfloat16")
    assert len(started) == 14
    for layer in started:
        assert layer.sym == layer.desc_act == (format == "gptq")
        assert layer.scales.dtype == (torch.float16 if name == "exllama" else torch.bfloat16)


def test_a_kernel_that_does_not_compile_gives_way_or_says_why(
    source, tmp_path, monkeypatch, capsys
):
    folder = quantised(source, tmp_path, "gptq")
    expected = logits(folder)
    monkeypatch.setattr(kernels, "to_try", lambda _: ["marlin", "exllama", "torch"])
    np.testing.assert_array_equal(logits(folder, dtype="float32"), expected)
    assert "The exllama kernel cannot run" in capsys.readouterr().err
    monkeypatch.setattr(kernels, "to_try", lambda _: ["marlin"])
    with pytest.raises(LoadstoneError, match=r"marlin kernel cannot run.*Set kernel to torch"):
        logits(folder)

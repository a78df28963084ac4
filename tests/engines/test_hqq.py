"""The hqq loader, on checkpoints from HQQ's own quantiser."""

import sys
from dataclasses import asdict

import pytest
import torch

from loaders.errors import LoadstoneError
from modules.library.inspection import inspect_model
from tests.benchmarks.memory import estimate_and_peak
from tests.support.comparing import EXACT, Reloader, Trap, edited, error_of, expected_logits
from tests.support.hqq_models import Hqq, dequantised, hqq_model
from tests.support.made import made
from tests.support.product import reply_from
from tests.support.tiny import tiny_model

LAYER = "model.layers.1.self_attn.o_proj"
TIED = {"tie_word_embeddings": True, "rope_parameters": {"rope_theta": 500.0}}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
MODELS = {
    "pickle": (TIED, Hqq()),
    "safetensors": (TIED, Hqq(form="safetensors")),
    "old-pickle": ({}, Hqq(2, 16, 0, "old-pickle")),
    "8-bit-rows": ({}, Hqq(8, None)),
    "3-bit": ({}, Hqq(3, 32, 1, "safetensors")),
    "3-bit-axis-0": ({}, Hqq(3, 32, 0, view_as_float=True)),
    "1.58-bit": ({}, Hqq(1.58, 16, form="safetensors")),
    "1-bit": ({}, Hqq(1, 8, 0, view_as_float=True)),
    "float16": ({}, Hqq(dtype="float16", view_as_float=True)),
    "biases": ({"kind": "qwen2"}, Hqq(form="safetensors")),
    "sliding-window": ({"kind": "mistral", "sliding_window": 8}, Hqq()),
    "mixtral": ({"kind": "mixtral", "num_local_experts": 4}, Hqq(form="experts")),
    "qwen3-moe": ({"kind": "qwen3_moe", "num_experts": 4, **EXPERTS}, Hqq(form="experts")),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each one's source, and its checkpoint."""
    root = tmp_path_factory.mktemp("sources")
    jobs = [(tiny_model(root / k, **config), asdict(v)) for k, (config, v) in MODELS.items()]
    pairs = zip(jobs, made("hqq", jobs), strict=True)
    return {source.name: (source, folder) for (source, _), folder in pairs}


@pytest.fixture(scope="module")
def hqq(models):
    reloader = Reloader("hqq")
    reloader.logits(models["pickle"][1])
    return reloader


@pytest.mark.parametrize("name", MODELS)
def test_it_computes_what_transformers_does_with_hqqs_weights(hqq, models, name, tmp_path):
    source, folder = models[name]
    expected = expected_logits(source, dequantised(folder), tmp_path)
    assert error_of(hqq.logits(folder), expected) < 0.005  # the cache has 16 bits


@pytest.mark.gpu
def test_a_gpu_computes_the_same(models, tmp_path):
    on_gpu = Reloader("hqq", gpu_layers=(2,))
    for name in ("pickle", "old-pickle", "3-bit", "biases", "qwen3-moe"):
        source, folder = models[name]
        expected = expected_logits(source, dequantised(folder), tmp_path / name)
        assert error_of(on_gpu.logits(folder, dtype="float16"), expected) < 0.03, name


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["pickle", "old-pickle", "mixtral"])
def test_it_computes_in_a_gpus_types(hqq, models, name, dtype):
    folder = models[name][1]
    assert 0 < error_of(hqq.logits(folder, dtype=dtype), hqq.logits(folder)) < 0.15


def test_scales_and_zeros_that_were_kept_in_ram_are_read(hqq, models, tmp_path):
    def offload(modules):
        layer = modules[LAYER]
        stacked = torch.stack([layer.pop("zero"), layer.pop("scale")])
        layer |= {"zero_scale": stacked, "offload_meta": True}

    folder = models["pickle"][1]
    assert error_of(hqq.logits(edited(folder, tmp_path / "m", offload)), hqq.logits(folder)) < EXACT


@pytest.mark.parametrize("part", ["W_q", "scale", "zero", "nbits", "group_size", "packing", "bias"])
def test_a_missing_tensor_is_named(hqq, models, part, tmp_path):
    name = f"model.layers.1.self_attn.q_proj.{part}"
    folder = edited(models["biases"][1], tmp_path / "m", lambda tensors: tensors.pop(name))
    with pytest.raises(LoadstoneError, match=f"lacks the tensor {name}") as refusal:
        hqq.logits(folder)
    assert refusal.value.code == "model_damaged"


@pytest.mark.parametrize("module", [LAYER, "model.norm", "lm_head"])
def test_a_missing_module_is_named(hqq, models, module, tmp_path):
    folder = edited(models["old-pickle"][1], tmp_path / "m", lambda modules: modules.pop(module))
    with pytest.raises(LoadstoneError, match=f"lacks the tensor {module}"):
        hqq.logits(folder)


@pytest.mark.parametrize(
    "name", [f"{LAYER}.W_q", f"{LAYER}.scale", f"{LAYER}.zero", "model.embed_tokens.weight"]
)
def test_a_misshapen_tensor_is_named(hqq, models, name, tmp_path):
    """One row of scales or zeros would be broadcast without an error."""
    folder = edited(
        models["safetensors"][1], tmp_path / "m", lambda t: t.update({name: t[name][:1]})
    )
    with pytest.raises(LoadstoneError, match=f"wrong shape for {name}"):
        hqq.logits(folder)


def test_a_layer_that_the_architecture_lacks_is_named(hqq, models, tmp_path):
    extra = "model.layers.2.self_attn.o_proj"
    folder = edited(models["pickle"][1], tmp_path / "m", lambda m: m.update({extra: m[LAYER]}))
    with pytest.raises(LoadstoneError, match=f"no place for the layer {extra}"):
        hqq.logits(folder)


def test_a_pickle_that_holds_code_is_refused(hqq, models, tmp_path):
    trap = Trap(tmp_path / "sprung")
    folder = edited(models["pickle"][1], tmp_path / "m", lambda m: m[LAYER].update(note=trap))
    assert inspect_model("m", folder).facts.format == "hqq"
    with pytest.raises(LoadstoneError, match="holds code"):
        hqq.logits(folder)
    assert not trap.path.exists()


def test_a_types_name_in_safetensors_is_never_evaluated(hqq, models, tmp_path):
    sprung, folder = tmp_path / "sprung", models["safetensors"][1]
    code = list(f"open({str(sprung)!r}, 'w') and torch.uint8".encode())
    names = (f"{LAYER}.compute_dtype", f"{LAYER}.unpack_view_dtype")
    codes = {name: torch.tensor(code, dtype=torch.uint8) for name in names}
    changed = edited(folder, tmp_path / "m", lambda tensors: tensors.update(codes))
    assert error_of(hqq.logits(changed), hqq.logits(folder)) < EXACT
    assert not sprung.exists()


@pytest.mark.parametrize("name", ["pickle", "safetensors", "old-pickle", "3-bit-axis-0", "1-bit"])
def test_the_plan_knows_the_bits_and_the_groups(models, name):
    found, variant = inspect_model("m", models[name][1]).facts.quantisation, MODELS[name][1]
    assert (found.bits, found.group_size) == (variant.nbits, variant.group_size)


@pytest.mark.long
def test_a_real_model_answers(small_model, tmp_path):
    question = "What is the capital of France?"
    flags = ("--loader", "hqq", "--temperature", 0, "--max-tokens", 12)
    reply = reply_from(hqq_model(small_model, dtype="float16"), question, *flags, data=tmp_path)
    assert "Paris" in reply["text"]


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_the_estimate_is_near_the_workers_peak(small_model):
    options = {"loader": "hqq", "ctx_size": 512, "threads": 1, "gpu_layers": 0}
    estimate, peak = estimate_and_peak(hqq_model(small_model, dtype="float16"), options)
    assert estimate == pytest.approx(peak, rel=0.15)

"""The autogptq loader, on checkpoints from AutoGPTQ's packer and from GPTQModel's."""

import json
import sys

import pytest
import safetensors.torch
import torch
from packaging.version import Version

from loaders.engines.autogptq.builds import builds, why_no_kernels
from loaders.engines.autogptq.spec import ARCHITECTURES, assess
from loaders.engines.mapped_checkpoint import MappedCheckpoint
from loaders.engines.torch_pickles import SAFE_WITH_PICKLES
from loaders.errors import LoadstoneError
from loaders.model_folder import read_json
from loaders.registry import Misfit
from modules.library.inspection import inspect_model
from tests.benchmarks.memory import estimate_and_peak
from tests.support import quantised
from tests.support.comparing import EXACT, Reloader, Trap, edited, error_of, expected_logits
from tests.support.engines import environment_of, run_in
from tests.support.made import dequantised, made
from tests.support.models import GPTQ, LLAMA_13B, described, machine
from tests.support.product import SMALL, reply_from
from tests.support.tiny import edit_json, tiny_model

LAYER = "model.layers.1.mlp.down_proj"
THETA = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
SHAPES = {
    "mistral": THETA | {"sliding_window": 8},
    "mixtral": THETA | {"num_local_experts": 4},
    "gemma": THETA | {"head_dim": 32},
    "gpt_neox": {"rope_parameters": {"rope_theta": 500.0, "partial_rotary_factor": 0.5}},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 128},
    "gptj": {"rotary_dim": 16},
    "codegen": {"rotary_dim": 16},
}
MODELS = {kind: ({"kind": kind, **SHAPES.get(kind, {})}, {}) for kind in ARCHITECTURES} | {
    "llama-3": ({"rope_parameters": LLAMA_3}, {}),
    "tied": ({"tie_word_embeddings": True}, {}),
    "2-bit": ({}, {"bits": 2}),
    "3-bit-act-order": ({}, {"bits": 3, "act_order": True}),
    "8-bit-rows": ({}, {"bits": 8, "group_size": -1}),
    "short-last-group": ({}, {"group_size": 64}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each one's source, and its checkpoint from AutoGPTQ's packer."""
    root = tmp_path_factory.mktemp("sources")
    jobs = [(tiny_model(root / k, **config), options) for k, (config, options) in MODELS.items()]
    pairs = zip(jobs, made("autogptq", jobs), strict=True)
    return {source.name: (source, folder) for (source, _), folder in pairs}


@pytest.fixture(scope="module")
def llama(models):
    return models["llama"][1]


@pytest.fixture(scope="module")
def autogptq(llama):
    reloader = Reloader("autogptq")
    reloader.logits(llama)
    return reloader


def need_pickles():
    if Version(environment_of("autogptq").record.versions["torch"]) < Version(SAFE_WITH_PICKLES):
        pytest.skip("the build with kernels refuses every pickle")


def without(*endings):
    return lambda tensors: [tensors.pop(name) for name in list(tensors) if name.endswith(endings)]


@pytest.mark.parametrize("name", MODELS)
def test_it_computes_what_transformers_does_with_the_same_weights(autogptq, models, name, tmp_path):
    source, folder = models[name]
    expected = expected_logits(source, dequantised(folder), tmp_path)
    assert error_of(autogptq.logits(folder), expected) < EXACT


@pytest.mark.gpu
@pytest.mark.parametrize("fp16_kernels", ["on", "off"])
def test_a_gpu_computes_the_same(models, fp16_kernels, tmp_path):
    on_gpu = Reloader("autogptq", gpu_layers=(2,))
    for name in ("llama", "2-bit", "3-bit-act-order", "8-bit-rows", "short-last-group"):
        source, folder = models[name]
        expected = expected_logits(source, dequantised(folder), tmp_path / name)
        logits = on_gpu.logits(folder, dtype="float16", fp16_kernels=fp16_kernels)
        assert error_of(logits, expected) < 0.03, name


@pytest.mark.parametrize("options", [{}, {"sym": False, "act_order": True}, {"bits": 3}], ids=str)
def test_a_later_writers_tied_embedding_and_rope_theta_are_kept(autogptq, options, tmp_path):
    source = tiny_model(tmp_path / "source", tie_word_embeddings=True, **THETA)
    folder = quantised.quantised(source, tmp_path / "gptq", "gptq", **options)
    assert "rope_theta" not in read_json(folder / "config.json")
    assert "lm_head.weight" not in quantised.read_tensors(folder)
    expected = expected_logits(source, quantised.dequantised(folder), tmp_path)
    assert error_of(autogptq.logits(folder), expected) < 0.005  # the reference rounds to 16 bits
    edit_json(folder / "config.json", rope_parameters=None)  # all that Transformers 4 would see
    assert error_of(autogptq.logits(folder), expected) > 0.05


@pytest.mark.parametrize(
    ("stated", "settings", "meant"),
    [
        ({}, {"compress_pos_emb": 4}, {"rope_type": "linear", "factor": 4.0}),
        ({}, {"rope_freq_base": 500}, {"rope_theta": 500.0}),
        # Fixed for the whole context, which is four times the trained one.
        ({"type": "dynamic", "factor": 2.0}, {}, {"rope_theta": 1e4 * 7 ** (32 / 30)}),
    ],
)
def test_rope_is_scaled_as_on_transformers(autogptq, models, stated, settings, meant, tmp_path):
    source, folder = (edited(f, tmp_path / str(i)) for i, f in enumerate(models["llama"]))
    edit_json(source / "config.json", rope_parameters={"rope_theta": 1e4} | meant)
    edit_json(folder / "config.json", rope_scaling=stated, max_position_embeddings=128)
    expected = expected_logits(source, dequantised(models["llama"][1]), tmp_path)
    assert error_of(autogptq.logits(folder, **settings), expected) < EXACT


@pytest.mark.parametrize("absent", ["lm_head.weight", "embed_tokens.weight"])
def test_either_of_two_tied_tables_is_enough(autogptq, models, absent, tmp_path):
    folder = models["tied"][1]
    halved = edited(folder, tmp_path / "m", without(absent))
    assert error_of(autogptq.logits(halved), autogptq.logits(folder)) < EXACT


def zero_groups(tensors):
    for name in (name for name in tensors if name.endswith(".g_idx")):
        tensors[name] = torch.zeros_like(tensors[name])


def add_leftovers(tensors):
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.zeros(16)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("llama-7b-4bit-32g.no-act-order.safetensors", without(".g_idx", ".bias")),
        ("4bit.pt", zero_groups),
        ("gptq_model-4bit-32g.bin", add_leftovers),
    ],
)
def test_old_layouts_need_no_settings(autogptq, llama, name, change, tmp_path):
    if not name.endswith(".safetensors"):
        need_pickles()
    folder = edited(llama, tmp_path / "m", change, name)
    (folder / "quantize_config.json").unlink()
    config = read_json(folder / "config.json") | {"pretraining_tp": 2}
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-16")
    found = inspect_model("m", folder).facts.quantisation
    assert (found.bits, found.group_size) == (4, 32)
    assert error_of(autogptq.logits(folder), autogptq.logits(llama)) < EXACT


def test_the_tensors_overrule_the_settings(autogptq, models, tmp_path):
    original = models["3-bit-act-order"][1]
    folder = edited(original, tmp_path / "m")
    wrong = GPTQ | {"lm_head": False, "meta": {"quantizer": ["later"]}, "pack_dtype": "int32"}
    edit_json(folder / "quantize_config.json", **wrong)
    edit_json(folder / "config.json", quantization_config=wrong)
    assert error_of(autogptq.logits(folder), autogptq.logits(original)) < EXACT


def test_a_pickle_from_before_torch_1_6_is_read(autogptq, models, tmp_path):
    need_pickles()
    original = models["2-bit"][1]
    folder = edited(original, tmp_path / "m", name="old.pt")
    old = torch.load(folder / "old.pt")
    torch.save(old, folder / "old.pt", _use_new_zipfile_serialization=False)
    edit_json(folder / "config.json", quantization_config=None)
    (folder / "quantize_config.json").unlink()
    assert inspect_model("m", folder).facts.bits == 2
    assert error_of(autogptq.logits(folder), autogptq.logits(original)) < EXACT


def test_it_computes_in_float16(autogptq, llama):
    halved = autogptq.logits(llama, dtype="float16", fp16_kernels="on")
    assert 0 < error_of(halved, autogptq.logits(llama)) < 0.01


KERNELS = """
from auto_gptq.nn_modules.qlinear import qlinear_cuda, qlinear_cuda_old
from loaders.engines.autogptq.engine import Load, open_engine
qlinear_cuda._autogptq_cuda_available = qlinear_cuda_old._autogptq_cuda_available = True
for folder, fp16 in %r:
    request = Load("", folder, 16, 1, settings={"dtype": "float16", "fp16_kernels": fp16})
    layer = open_engine(request, lambda *_: None)._model.model.layers[0].self_attn.o_proj
    kernel = layer.QUANT_TYPE if layer.autogptq_cuda_available else "none"
    print(kernel + "-fp16" * getattr(layer, "use_cuda_fp16", False))
"""


def test_each_layer_would_take_the_right_kernel_on_a_gpu(models):
    names = [("llama", "on"), ("llama", "off"), ("3-bit-act-order", "on"), ("8-bit-rows", "on")]
    chosen = run_in("autogptq", KERNELS % [(str(models[name][1]), fp16) for name, fp16 in names])
    assert chosen.split() == ["cuda-old-fp16", "cuda-old", "cuda", "none"]


PARTS = [f"{LAYER}.{part}" for part in ("qweight", "qzeros", "scales", "g_idx")]


@pytest.mark.parametrize("name", [*PARTS, "lm_head.weight", "model.layers.0.self_attn.q_proj.bias"])
@pytest.mark.parametrize("fault", ["lacks the tensor", "wrong shape for"])
def test_a_missing_or_misshapen_tensor_is_named(autogptq, models, name, fault, tmp_path):
    def spoil(tensors):
        whole = tensors.pop(name)
        tensors |= {name: whole[:-1]} if "shape" in fault else {}

    with pytest.raises(LoadstoneError, match=f"{fault} {name}") as refusal:
        autogptq.logits(edited(models["qwen2"][1], tmp_path / "m", spoil))
    assert refusal.value.code == "model_damaged"


def test_a_group_that_has_no_scales_is_refused(autogptq, llama, tmp_path):
    """A kernel would read past the end of them."""
    folder = edited(llama, tmp_path / "m", lambda tensors: tensors[f"{LAYER}.g_idx"].add_(1))
    with pytest.raises(LoadstoneError, match=f"{LAYER}.g_idx"):
        autogptq.logits(folder)


def test_two_models_in_one_folder_are_not_mixed(autogptq, llama, tmp_path):
    folder = edited(llama, tmp_path / "m")
    safetensors.torch.save_file(quantised.read_tensors(llama), folder / "other.safetensors")
    with pytest.raises(LoadstoneError, match="holds two models"):
        autogptq.logits(folder)


def test_a_pickle_that_holds_code_is_refused(autogptq, llama, tmp_path):
    need_pickles()
    trap = Trap(tmp_path / "sprung")
    folder = edited(llama, tmp_path / "m", lambda tensors: tensors.update(note=trap), "4bit.pt")
    with pytest.raises(LoadstoneError, match="holds code"):
        autogptq.logits(folder)
    assert not trap.path.exists()


def test_an_old_torch_reads_no_pickle(llama, tmp_path, monkeypatch):
    folder = edited(llama, tmp_path / "m", name="4bit.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.2.1+cu121"))
    with pytest.raises(LoadstoneError, match="cannot read safely"):
        MappedCheckpoint(folder)


def test_a_layout_from_before_autogptq_is_left_to_another_loader(autogptq, llama, tmp_path):
    def age(tensors):
        tensors[f"{LAYER}.zeros"] = tensors.pop(f"{LAYER}.qzeros").float()

    with pytest.raises(LoadstoneError, match=f"{LAYER}.zeros") as refusal:
        autogptq.logits(edited(llama, tmp_path / "m", age))
    assert refusal.value.code == "model_unsupported"


def test_an_unknown_rope_scaling_is_named(autogptq, llama, tmp_path):
    folder = edited(llama, tmp_path / "m")
    edit_json(folder / "config.json", rope_parameters={"rope_type": "proportional"})
    with pytest.raises(LoadstoneError, match="proportional RoPE"):
        autogptq.logits(folder)


@pytest.mark.parametrize(
    ("hardware", "python", "lack"),
    [
        (machine("Tesla P40"), (3, 11), None),
        (machine("RTX 3090", os="windows"), (3, 11), None),
        (machine("Tesla P40"), (3, 12), "Python 3.11"),
        (machine("Tesla P40", cuda_version=11.8), (3, 11), "a driver for CUDA 12"),
        (machine("RTX 3090", "RTX 5090"), (3, 11), "compute capability 6.0 to 9.0"),
        (machine("RX 7900"), (3, 11), "an NVIDIA GPU beside an x86-64 CPU"),
    ],
)
def test_the_kernels_go_only_where_their_wheel_works(hardware, python, lack):
    assert why_no_kernels(hardware, python) == lack


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the kernels are for Python 3.11")
def test_pascal_gets_the_kernels_without_fp16():
    model, (first, *others) = described(LLAMA_13B, GPTQ), builds(machine("Tesla P40"))
    in_8_bits = described(LLAMA_13B, GPTQ | {"bits": 8})
    assert first.torch.newest == "2.2.1"
    assert all(dict(build.variables) == {"BUILD_CUDA_EXT": "0"} for build in others)
    assert assess(model, machine("Tesla P40"), {}).defaults["fp16_kernels"] == "off"
    assert assess(model, machine("Tesla P100"), {}).defaults["fp16_kernels"] == "on"
    assert "slowly" in assess(model, machine("RTX 5090"), {}).reasons[0]
    assert "slowly" in assess(in_8_bits, machine("Tesla P40"), {}).reasons[0]
    assert isinstance(assess(model, machine(), {"fp16_kernels": "on"}), Misfit)


@pytest.mark.long
def test_a_real_model_answers(tmp_path):
    flags = ("--loader", "autogptq", "--temperature", 0, "--max-tokens", 12)
    folder = quantised.cached(SMALL, "gptq")
    reply = reply_from(folder, "What is the capital of France?", *flags, data=tmp_path)
    assert "Paris" in reply["text"]


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_the_estimate_is_near_the_workers_peak():
    options = {"loader": "autogptq", "ctx_size": 512, "threads": 1, "gpu_layers": 0}
    estimate, peak = estimate_and_peak(quantised.cached(SMALL, "gptq"), options)
    assert estimate == pytest.approx(peak, rel=0.15)

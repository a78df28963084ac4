"""The ExLlama engines against Transformers' logits, and what they refuse.

Each comparison runs on the CPU with stand-ins for the kernels, and for real under `--gpu`.
"""

import functools
import json
import os
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import save_file

from loaders.errors import LoadstoneError
from loaders.runtime.engine import Run
from modules.planning.probe import probe_hardware
from tests.support import engines
from tests.support.exllama.models import HYBRID, edit_tensors, exl2, exl3, gptq, plain
from tests.support.exllama.on_cpu import library_on_cpu
from tests.support.quantised import read_tensors
from tests.support.tiny import edit_json

V1, V2, V3 = "exllama", "exllamav2", "exllamav3"
TOKENS = [0, *range(20, 59)]  # 0 is the token whose embedding v1 would zero
UP, DOWN = "model.layers.1.mlp.up_proj", "model.layers.1.mlp.down_proj"
QUERIES = "model.layers.1.self_attn.q_proj"
ACT_ORDER = functools.partial(gptq, packing={"act_order": True})
WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}


def rope(kind, **values):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0} | values}


SHORT = {"original_max_position_embeddings": 64}
LONG_ROPE = rope("longrope", short_factor=[1.5] * 32, long_factor=[3.0] * 32)
EITHER = {
    "padded-and-tied": {"vocab_size": 515, "tie_word_embeddings": True},
    "llama-3": rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **SHORT),
    "dynamic": rope("dynamic", factor=2.0),
    "qwen2-yarn": {"kind": "qwen2", "max_position_embeddings": 64}
    | rope("yarn", factor=4.0, **SHORT),
    "phi3": {"kind": "phi3", "original_max_position_embeddings": 1024} | LONG_ROPE,
    "mistral": {"kind": "mistral", "sliding_window": 8},
    "qwen3": {"kind": "qwen3"},
    "gemma2": {"kind": "gemma2", "head_dim": 64, "sliding_window": 8},
    "cohere2": {"kind": "cohere2"} | WINDOWS,
}
MODELS = {
    **{f"{v}-{name}": (v, plain, model) for v in (V2, V3) for name, model in EITHER.items()},
    f"{V1}-rope-base": (V1, gptq, rope("default")),
    f"{V1}-act-order": (V1, gptq, {"packing": {"act_order": True, "sym": False}}),
    f"{V2}-exl2": (V2, exl2, EITHER["qwen2-yarn"] | {"kind": "llama"}),
    f"{V2}-gptq": (V2, gptq, {"kind": "qwen2", "packing": {"act_order": True, "sym": False}}),
    f"{V2}-gptq-v2": (V2, gptq, {"packing": {"v2": True}}),
    f"{V2}-mixtral": (V2, plain, {"kind": "mixtral", "num_local_experts": 4}),
    f"{V3}-gemma3": (V3, plain, {"kind": "gemma3_text", "head_dim": 64} | WINDOWS),
    f"{V3}-recurrent": (V3, plain, HYBRID),
}


def on_cpu(loader, path, **load):
    with library_on_cpu(loader) as open_engine:
        return logits(open_engine(path, **load))


def on_gpu(loader, path, **load):
    return logits(engines.open_engine(loader, path, **load))


@pytest.fixture(params=[on_cpu, pytest.param(on_gpu, marks=pytest.mark.gpu)])
def run(request):
    return request.param


def logits(engine):
    chunks = (TOKENS[:15], TOKENS[15:16], TOKENS[16:])
    return np.concatenate([engine.forward([Run(0, chunk, len(chunk))])[0] for chunk in chunks])


def reference(scratch):
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    return transformers.AutoModelForCausalLM.from_pretrained(scratch / "plain", **options)


def distance(rows, model):
    expected = model(torch.tensor([TOKENS])).logits[0].detach().numpy()
    assert rows.shape == expected.shape
    return np.abs(rows - expected).mean(axis=1).max() / expected.std()


def refusal(loader, path, **load):
    with pytest.raises(LoadstoneError) as caught:
        on_cpu(loader, path, **load)
    return caught.value


@pytest.mark.parametrize(("loader", "make", "settings"), MODELS.values(), ids=MODELS)
def test_logits_match_transformers(run, tmp_path, loader, make, settings):
    folder = make(tmp_path, **settings)
    assert distance(run(loader, folder), reference(tmp_path)) < 0.01


@pytest.mark.parametrize("name", ["qwen3", "mistral"])
def test_flash_attention_changes_nothing(run, tmp_path, name):
    rows = run(V2, plain(tmp_path, **EITHER[name]), settings={"flash_attention": "on"})
    assert distance(rows, reference(tmp_path)) < 0.01


@pytest.mark.parametrize("loader", [V1, V2])
def test_rope_settings_mean_what_they_do_on_transformers(run, tmp_path, loader):
    folder = gptq(tmp_path)
    rows = run(loader, folder, settings={"compress_pos_emb": 2.0, "alpha_value": 4.0})
    scaled = rope("linear", factor=2.0, rope_theta=10_000 * 4 ** (64 / 62))
    edit_json(tmp_path / "plain" / "config.json", **scaled)
    assert distance(rows, reference(tmp_path)) < 0.01


@pytest.mark.gpu
@pytest.mark.parametrize("loader", [V1, V2, V3])
def test_two_gpus_give_the_same_logits(tmp_path, loader):
    if len(probe_hardware().gpus) < 2:
        pytest.skip("it takes two GPUs")
    folder = plain(tmp_path) if loader == V3 else gptq(tmp_path)
    assert distance(on_gpu(loader, folder, gpu_layers=(1, 1)), reference(tmp_path)) < 0.01


def test_each_layer_and_its_cache_go_where_the_plan_put_them(tmp_path):
    with library_on_cpu(V2) as open_engine:
        engine = open_engine(plain(tmp_path, num_hidden_layers=3), gpu_layers=(2, 0, 1))
    model = engine._model._model
    assert [module.device_idx for module in model.modules] == [-1, 0, 0, 0, 0, 2, 2, 2, 2]
    assert model.cache_map == {0: "cuda:0", 1: "cuda:0", 2: "cuda:2"}


def test_slots_that_share_out_the_whole_context_find_pages(tmp_path):
    """The worst case: each has just begun a page. They grow in turn, so their pages interleave."""
    folder = plain(tmp_path, hidden_size=128, intermediate_size=128, num_hidden_layers=1)
    texts = [[(slot + 2) * i % 500 for i in range(257)] for slot in range(4)]
    with library_on_cpu(V3) as open_engine:
        engine = open_engine(folder, ctx_size=4 * 257)
        engine.forward([Run(slot, text[:-1], 0) for slot, text in enumerate(texts)])
        rows = engine.forward([Run(slot, text[-1:], 1) for slot, text in enumerate(texts)])
    expected = reference(tmp_path)(torch.tensor(texts)).logits[:, -1].detach().numpy()
    assert np.abs(np.concatenate(rows) - expected).max() < 0.02 * expected.std()


@pytest.mark.parametrize(("loader", "make"), [(V1, gptq), (V2, gptq), (V3, plain)])
def test_an_awkward_folder_is_read_and_left_alone(tmp_path, loader, make):
    folder = shutil.copytree(make(tmp_path), tmp_path / "modèle [4 bit]")
    config = folder / "config.json"
    config.write_text(config.read_text(), "utf-16")
    save_file({"model.norm.weight": torch.ones(1)}, folder / "z.safetensors")
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert distance(on_cpu(loader, folder), reference(tmp_path)) < 0.01
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("loader", "make", "names"),
    [
        (V1, gptq, [f"{UP}.qweight", f"{UP}.qzeros", f"{UP}.scales", "lm_head.weight"]),
        (V2, ACT_ORDER, [f"{UP}.{part}" for part in ("qweight", "qzeros", "scales", "g_idx")]),
        (V2, exl2, [f"{UP}.q_{part}" for part in ("weight", "invperm", "scale_max", "groups")]),
        (V2, functools.partial(plain, kind="qwen2"), [f"{QUERIES}.bias", "lm_head.weight"]),
        (V2, plain, [f"{UP}.weight", "model.norm.weight", "model.embed_tokens.weight"]),
        (V3, exl3, [f"{UP}.trellis", f"{UP}.suh", f"{UP}.svh", "model.embed_tokens.weight"]),
        (V3, functools.partial(plain, kind="qwen2"), [f"{QUERIES}.bias", "model.norm.weight"]),
        (V3, plain, [f"{UP}.weight", "model.layers.1.input_layernorm.weight", "lm_head.weight"]),
    ],
)
def test_a_missing_or_misshapen_tensor_is_refused_by_name(tmp_path, loader, make, names):
    folder = make(tmp_path)
    whole = read_tensors(shutil.copytree(folder, tmp_path / "whole"))
    for name in names:
        for change in (None, whole[name][:-2]):
            edit_tensors(folder, whole | {name: change})
            error = refusal(loader, folder)
            assert error.code == "model_damaged"
            # Of two tensors that disagree, either may be the wrong one.
            assert (name if change is None else name.rpartition(".")[0]) in str(error)


@pytest.mark.parametrize(
    ("loader", "changes", "cause"),
    [
        (V1, rope("yarn", factor=2.0), "RoPE scaling"),
        (V1, {"model_type": "mistral", "sliding_window": 8}, "sliding"),
        (V1, {"quantization_config": {"format": "gptq_v2"}}, "gptq_v2"),
        (V2, {"model_type": "phi", "architectures": ["PhiForCausalLM"]}, "PhiForCausalLM"),
        (V2, {"hidden_act": "relu"}, "relu activation"),
        (V2, rope("yarn", factor=2.0, beta_fast=8), "beta_fast"),
        (V2, rope("proportional"), "proportional RoPE"),
        (V2, {"quantization_config": {"bits": 4, "group_size": 96}}, "group size of 96"),
        (V3, {"model_type": "phi", "architectures": ["PhiForCausalLM"]}, "PhiForCausalLM"),
    ],
)
def test_what_the_library_would_get_wrong_is_refused(tmp_path, loader, changes, cause):
    edit_json((folder := gptq(tmp_path)) / "config.json", **changes)
    error = refusal(loader, folder)
    assert (error.code, cause in str(error)) == ("model_unsupported", True)


@pytest.mark.parametrize(("v2", "word"), [(False, 0x777777F7), (True, 0x08888888)])
def test_a_zero_point_that_the_kernels_would_take_for_16_is_refused(tmp_path, v2, word):
    folder = gptq(tmp_path, {"v2": v2})
    zeros = read_tensors(folder)[f"{DOWN}.qzeros"].clone()
    zeros[-1, -1] = word
    edit_tensors(folder, {f"{DOWN}.qzeros": zeros})
    assert f"zero points of 0, in {DOWN}.qzeros" in str(refusal(V2, folder))


def adapted(scratch, **options):
    """Saves an adapter, and returns the model that has it."""
    options = {"r": 4, "lora_alpha": 4, "target_modules": "all-linear"} | options
    model = peft.get_peft_model(
        reference(scratch), peft.LoraConfig(init_lora_weights=False, **options)
    )
    model.save_pretrained(scratch / "lora")
    return model


@pytest.mark.parametrize(("make", "options"), [(exl2, {}), (plain, {"use_rslora": True})])
def test_an_adapter_gives_pefts_logits(run, tmp_path, make, options):
    folder, model = make(tmp_path), adapted(tmp_path, **options)
    rows = run(V2, folder, settings={"lora": str(tmp_path / "lora")})
    assert distance(rows, model) < 0.01 < 0.2 < distance(rows, reference(tmp_path))


def test_an_adapter_that_does_not_match_is_refused(tmp_path):
    folder, lora = plain(tmp_path), tmp_path / "lora"
    half, file = f"base_model.model.{UP}.lora_B.weight", "adapter_model.safetensors"

    def cause():
        return str(refusal(V2, folder, settings={"lora": str(lora)}))

    for changes, expected in [
        ({half: None}, f"lacks the tensor {half}"),
        ({half: torch.ones(64, 4)}, f"another model: {half}"),
        ({half.replace(".1.", ".7."): torch.ones(512, 4)}, "layers.7"),
    ]:
        adapted(tmp_path)
        edit_tensors(lora, changes, file)
        assert expected in cause()
    adapted(tmp_path, use_dora=True)
    assert "use_dora" in cause()
    (lora / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 4}))
    (lora / file).unlink()
    torch.save({half: os.getcwd}, lora / "adapter_model.bin")
    assert "holds code" in cause()

"""The transformers loader's adapters, RoPE scaling, attention kernels and offloading."""

import dataclasses
import json

import numpy as np
import pytest
import safetensors.torch
import torch

from loaders.engines.transformers import weights
from loaders.errors import LoadstoneError
from loaders.runtime.engine import Run
from tests.support.engines import open_engine, run_in
from tests.support.logits import TOKENS, error_of, logits, plain_copy, plain_model, rewrite
from tests.support.quantised import quantised, read_tensors
from tests.support.tiny import edit_json, tiny_model

RANK, ALPHA = 4, 8
MIXTURE = {"num_local_experts": 4, "num_experts_per_tok": 4}
BASES = {
    "plain": None,
    "gptq": {"bits": 8},
    "awq": {"group_size": 16},
    "aqlm": {"codebooks": 1, "code_bits": 10},
    "bitsandbytes": {"bits": 8},
    "fp8": {},
}


def base(scratch, format="plain", kind="llama"):
    source = tiny_model(scratch / "source", kind, **(MIXTURE if kind == "mixtral" else {}))
    return (
        source
        if format == "plain"
        else quantised(source, scratch / format, format, **BASES[format])
    )


def adapter(scratch, targets=("q_proj", "down_proj")):
    """Writes a LoRA for `base`, and returns its folder and what it adds to each weight."""
    tensors, additions = {}, {}
    for name, weight in read_tensors(scratch / "source").items():
        stem = name.removesuffix(".weight")
        if stem.endswith(targets):
            down, up = torch.randn(RANK, weight.shape[1]) / 10, torch.randn(len(weight), RANK) / 10
            tensors[f"base_model.model.{stem}.lora_A.weight"] = down
            tensors[f"base_model.model.{stem}.lora_B.weight"] = up
            additions[name] = ALPHA / RANK * up @ down
    (folder := scratch / "adapter").mkdir()
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_modules": targets}
    settings |= {"lora_dropout": 0.5, "task_type": "CAUSAL_LM"}
    (folder / "adapter_config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    return folder, additions


def merged(folder, additions):
    tensors = read_tensors(plain := plain_copy(folder))
    rewrite(plain, {name: tensors[name] + values for name, values in additions.items()})
    return plain


@pytest.mark.parametrize("format", BASES)
def test_an_adapter_adds_its_product_to_any_base(format, tmp_path):
    folder = base(tmp_path, format)
    lora, additions = adapter(tmp_path, ("q_proj", "down_proj", "lm_head"))
    rows = logits(folder, lora=str(lora))
    assert (
        error_of(rows, merged(folder, additions)) < 0.004 < 0.1 < error_of(rows, plain_copy(folder))
    )


@pytest.mark.parametrize("format", ["plain", "bitsandbytes"])
def test_an_adapter_reaches_mixtrals_experts(format, tmp_path):
    folder = base(tmp_path, format, "mixtral")
    lora, additions = adapter(tmp_path, ("v_proj", "w1", "w2", "w3", "lm_head"))
    assert error_of(logits(folder, lora=str(lora)), merged(folder, additions)) < 0.004


@pytest.mark.parametrize("format", ["plain", "bitsandbytes"])
def test_an_adapter_that_lacks_one_expert_is_refused(format, tmp_path):
    folder = base(tmp_path, format, "mixtral")
    lora, _ = adapter(tmp_path, ("w1", "w2", "w3"))
    path = lora / "adapter_model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({k: v for k, v in tensors.items() if "s.3.w2." not in k}, path)
    with pytest.raises(LoadstoneError, match=r"experts\..*lora_A"):
        logits(folder, lora=str(lora))


@pytest.mark.parametrize(
    "options", [{"modules_to_save": ["lm_head"]}, {"use_dora": True}, {"use_rslora": True}], ids=str
)
def test_an_adapter_saved_by_peft_gives_pefts_logits(options, tmp_path):
    import peft

    folder = base(tmp_path)
    config = peft.LoraConfig(target_modules=["v_proj", "embed_tokens"], **options)
    trained = peft.get_peft_model(plain_model(folder), config).eval()
    for values in trained.parameters():
        values.data += values.requires_grad * torch.randn_like(values) / 20
    trained.save_pretrained(tmp_path / "adapter", safe_serialization="use_dora" in options)
    assert error_of(logits(folder, lora=str(tmp_path / "adapter")), trained) < 0.004


Q = "base_model.model.model.layers.1.self_attn.q_proj.lora_A.weight"


@pytest.mark.parametrize(
    ("tensors", "settings", "cause"),
    [
        ({Q: None}, {}, "lacks the tensor model.layers.1.self_attn.q_proj.lora_A.weight"),
        ({Q: torch.ones(RANK, 64)}, {}, "wrong shape for model.layers.1.self_attn.q_proj.lora_A"),
        ({Q.replace("1", "2"): torch.ones(RANK, 128)}, {}, "layers.2.* no place"),
        ({}, {"target_modules": ["q_proj"]}, "down_proj.* no place"),
        ({}, {"target_modules": ["c_attn"]}, "c_attn"),
        ({}, {"modules_to_save": ["lm_head"]}, "lacks the tensor lm_head.weight"),
        ({}, {"peft_type": "PROMPT_TUNING"}, "another kind"),
        ({}, {"init_lora_weights": "pissa"}, "changes the model"),
        ({}, {"use_dora": True}, "needs an unquantised model"),
    ],
)
def test_an_adapter_that_does_not_match_is_refused(tensors, settings, cause, tmp_path):
    folder = base(tmp_path, "bitsandbytes")
    lora, _ = adapter(tmp_path)
    path = lora / "adapter_model.safetensors"
    changed = safetensors.torch.load(path.read_bytes()) | tensors
    safetensors.torch.save_file({k: v for k, v in changed.items() if v is not None}, path)
    config = lora / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | settings))
    with pytest.raises(LoadstoneError, match=cause):
        logits(folder, lora=str(lora))


@pytest.mark.parametrize(
    ("format", "kind"), [("plain", "llama"), ("gptq", "llama"), ("bitsandbytes", "mixtral")]
)
def test_layers_kept_in_ram_give_the_same_logits(format, kind, tmp_path, monkeypatch):
    """accelerate takes any device but the text "cpu" for a GPU, and offloads as it would there."""
    folder = base(tmp_path, format, kind)
    lora = {"lora": str(adapter(tmp_path, ("q_proj",))[0])}
    planned = weights.device_map
    expected = [logits(folder, **settings) for settings in ({}, lora)]

    def on_a_stand_in(config, request):
        places = planned(config, dataclasses.replace(request, cpu_layers=1, gpu_layers=(1,)))
        return {name: torch.device("cpu") if at == 0 else at for name, at in places.items()}

    monkeypatch.setattr(weights, "device_map", on_a_stand_in)
    for settings, rows in zip(({}, lora), expected, strict=True):
        np.testing.assert_allclose(logits(folder, **settings), rows, atol=1e-5)
        kept, moved = open_engine("transformers", folder, settings=settings)._model.model.layers
        assert all(values.is_meta for values in kept.parameters())
        assert not any(values.is_meta for values in moved.parameters())


def test_all_but_gptq_and_awq_run_without_gptqmodel(tmp_path):
    folders = [str(base(tmp_path, each)) for each in ("aqlm", "bitsandbytes", "fp8")]
    folders.append(str(quantised(tmp_path / "source", tmp_path / "ct", "compressed-tensors")))
    code = f"""
import os, sys
os.environ["HF_HUB_OFFLINE"] = "1"
from loaders.engines.transformers.spec import SPEC
sys.modules.update(dict.fromkeys([*SPEC.engine.extra.packages, "pcre"]))  # as if not installed
exec(SPEC.engine.smoke_test)
from loaders.engines.transformers.engine import open_engine
from loaders.protocol import Load
for folder in {folders!r}:
    settings = {{"lora": {str(adapter(tmp_path)[0])!r}}}
    print(open_engine(Load("", folder, 64, 1, settings=settings), lambda *_: None).info.context)
"""
    assert run_in("transformers", code).split() == ["64"] * 4


THETA = {"rope_type": "default", "rope_theta": 10_000.0}


@pytest.mark.parametrize(
    ("settings", "rope"),
    [
        ({"compress_pos_emb": 4}, {"rope_type": "linear", "factor": 4.0}),
        ({"alpha_value": 2.5}, {"rope_theta": 10_000 * 2.5 ** (32 / 30)}),
        ({"rope_freq_base": 500}, {"rope_theta": 500.0}),
    ],
)
def test_the_users_rope_scaling_is_that_of_a_config(settings, rope, tmp_path):
    folder = base(tmp_path)
    rows, unscaled = logits(folder, **settings), plain_model(folder)
    edit_json(folder / "config.json", rope_parameters=THETA | rope)
    assert error_of(rows, folder) < 0.002 < 0.02 < error_of(rows, unscaled)


def test_scaling_leaves_a_sliding_window_alone(tmp_path):
    kinds = ["sliding_attention", "full_attention"]
    folder = tiny_model(tmp_path, "gemma3_text", layer_types=kinds, head_dim=32)
    rows = logits(folder, rope_freq_base=50)
    rope = {"sliding_attention": THETA, "full_attention": THETA | {"rope_theta": 50.0}}
    edit_json(folder / "config.json", rope_parameters=rope)
    assert error_of(rows, folder) < 0.002


ORIGINAL = {"original_max_position_embeddings": 8}
LONG = {"short_factor": [1.0] * 16, "long_factor": [4.0] * 16}


@pytest.mark.parametrize(
    "rope",
    [
        {"type": "linear", "factor": 2.0},
        {"type": "dynamic", "factor": 2.0},
        {"rope_type": "yarn", "factor": 2.0, **ORIGINAL},
        {"rope_type": "longrope", "factor": 2.0, **LONG, **ORIGINAL},
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        | ORIGINAL,
    ],
    ids=lambda rope: next(iter(rope.values())),
)
def test_a_configs_own_scaling_holds_however_the_text_is_cut(rope, tmp_path):
    folder = base(tmp_path)
    unscaled, limit = plain_model(folder), 8 if rope.get("type") else 16
    older = {"rope_parameters": None, "rope_theta": 10_000.0, "rope_scaling": rope}
    edit_json(folder / "config.json", max_position_embeddings=limit, **older)
    engine = open_engine("transformers", folder, len(TOKENS))
    rows = np.concatenate([engine.forward([Run(0, [token], 1)])[0] for token in TOKENS])
    assert error_of(rows, folder) < 0.002 < 0.02 < error_of(rows, unscaled)


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("mamba", {"alpha_value": 2}, "no rotary positions"),
        ("bloom", {"flash_attention": "on"}, "cannot use flash attention"),
    ],
)
def test_a_setting_that_an_architecture_cannot_honour_is_refused(kind, settings, cause, tmp_path):
    with pytest.raises(LoadstoneError, match=cause):
        logits(tiny_model(tmp_path, kind), **settings)


@pytest.mark.parametrize("flash", ["on", "off"])
def test_flash_attention_is_used_only_when_on(flash, tmp_path):
    folder = base(tmp_path)
    with torch.profiler.profile() as profile:
        rows = logits(folder, flash_attention=flash)
    assert any("flash_attention" in event.name for event in profile.events()) == (flash == "on")
    assert error_of(rows, folder) < 0.002

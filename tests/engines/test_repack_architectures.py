"""Each architecture's repack, against Transformers' logits on a tiny random model."""

import copy
import json
import shutil

import gguf
import pytest
import torch
import transformers

from loaders.engines.llama_cpp import repacking
from loaders.repack.architectures import ARCHITECTURES, TEXT_HALVES
from loaders.repack.model import Model
from modules.paths import ROOT
from tests.support.engines import open_engine, repacked
from tests.support.repacks import (
    TOKENS,
    assert_refused,
    edited_tensors,
    logits_error,
    reference_model,
)
from tests.support.tiny import edit_json, tiny_model

CLOSE = 0.004  # of the logits' spread; llama.cpp's cache has 16 bits
REAL_CONFIGS = ROOT.parent / "shared" / "data" / "configs"
STRETCHED = {"rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA_3 = STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = STRETCHED | {"rope_type": "yarn"}
LINEAR = {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e5}
MIXTRAL = {"kind": "mixtral", "num_local_experts": 4}
QWEN_MOE = {"kind": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "head_dim": 64}
QWEN_MOE |= {"moe_intermediate_size": 64, "norm_topk_prob": True}
GEMMA = {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 16}
GEMMA_2 = GEMMA | {"kind": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
GEMMA_3 = GEMMA | {"kind": "gemma3_text", "num_hidden_layers": 7}
PHI_3_CLASS = "microsoft/Phi-3-mini-128k-instruct--modeling_phi3.Phi3ForCausalLM"
CASES = {
    "llama": {},
    "tied and sharded": {"tie_word_embeddings": True, "shard": "100KB"},
    "float16": {"dtype": torch.float16, "num_key_value_heads": 4},
    "bfloat16": {"dtype": torch.bfloat16, "head_dim": 64},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "linear": {"rope_parameters": LINEAR},
    "llama 3": {"rope_parameters": LLAMA_3},
    "yarn": {"rope_parameters": YARN},
    "yarn with a gain": {"rope_parameters": YARN | {"attention_factor": 1.4}},
    "mistral": {"kind": "mistral", "sliding_window": None, "head_dim": 64},
    "mixtral": MIXTRAL,
    "qwen2": {"kind": "qwen2", "tie_word_embeddings": True},
    "qwen2 with yarn": {"kind": "qwen2", "rope_parameters": YARN},
    "qwen3": {"kind": "qwen3", "head_dim": 64},
    "qwen3_moe": QWEN_MOE,
    "gemma2": GEMMA_2,
    "gemma2 with its own scale": GEMMA_2 | {"query_pre_attn_scalar": 150},
    "gemma3": GEMMA_3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma3 with a pattern": GEMMA_3 | {"sliding_window_pattern": 2, "rope_local_base_freq": 99.0},
    "gemma3 with only windows": GEMMA_3 | {"num_hidden_layers": 2},
    "phi3": {"kind": "phi3"},
    "phi3 with partial rotation": {"kind": "phi3", "partial_rotary_factor": 0.75},
}


def test_the_planner_and_the_tests_know_every_architecture():
    assert set(repacking.ARCHITECTURES) == {*ARCHITECTURES, *TEXT_HALVES}
    assert {case.get("kind", "llama") for case in CASES.values()} == set(ARCHITECTURES)


@pytest.mark.parametrize("name", CASES)
def test_the_logits_agree_with_transformers(name, tmp_path):
    folder = tiny_model(tmp_path / "tiny", **copy.deepcopy(CASES[name]))  # it edits them
    close = 0.02 if name == "bfloat16" else CLOSE  # llama.cpp then rounds the activations to it
    assert logits_error(folder, repacked(folder, tmp_path)) < close


def test_a_wrong_setting_would_be_noticed(tmp_path):
    folder = tiny_model(tmp_path / "tiny", rope_parameters=dict(YARN))
    path = repacked(folder, tmp_path)
    edit_json(folder / "config.json", rope_parameters=YARN | {"factor": 7.0})
    assert logits_error(folder, path) > 2 * CLOSE


@pytest.mark.parametrize(("settings", "layers"), [(GEMMA_2, 46), (GEMMA_3, 62)])
def test_gemma_with_as_many_layers_as_the_27b_keeps_its_scale(settings, layers, tmp_path):
    thin = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 32}
    folder = tiny_model(tmp_path / "tiny", **settings | thin | {"num_hidden_layers": layers})
    assert logits_error(folder, repacked(folder, tmp_path), TOKENS[:30]) < 5 * CLOSE


@pytest.mark.parametrize(("context", "length"), [(256, 120), (512, 300)])
@pytest.mark.parametrize("name", ["longrope", "su"])
def test_phi_3_takes_its_short_or_its_long_factors(name, context, length, tmp_path):
    factors = {"short_factor": [1 + n / 9 for n in range(16)], "long_factor": [*range(1, 17)]}
    folder = tiny_model(tmp_path / "tiny", "phi3", original_max_position_embeddings=256)
    published = {"rope_parameters": None, "rope_theta": 10000.0}
    edit_json(folder / "config.json", **published, rope_scaling={"type": name} | factors)
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": PHI_3_CLASS})
    path = repacked(folder, tmp_path)
    assert logits_error(folder, path, list(range(length)), ctx_size=context) < CLOSE


@pytest.mark.parametrize("settings", [MIXTRAL, QWEN_MOE], ids=lambda settings: settings["kind"])
def test_experts_are_read_one_by_one_or_stacked(settings, tmp_path):
    folder = tiny_model(tmp_path / "tiny", **settings)
    one_by_one = repacked(folder, tmp_path).read_bytes()
    stacked = {name: v.clone() for name, v in reference_model(folder).state_dict().items()}
    with edited_tensors(folder) as tensors:
        assert any(".experts.3." in name for name in tensors)
        tensors.clear()
        tensors.update(stacked)
    assert "model.layers.0.mlp.experts.gate_up_proj" in stacked
    assert repacked(folder, tmp_path).read_bytes() == one_by_one


@pytest.mark.parametrize("names_of_the_hub", [True, False])
def test_the_text_half_of_gemma_3(names_of_the_hub, tmp_path):
    folder = tiny_model(tmp_path / "tiny", **GEMMA_3)
    eye = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "image_size": 28}
    config = transformers.Gemma3Config(
        text_config=reference_model(folder).config.to_dict(),
        vision_config=eye | {"num_attention_heads": 2, "patch_size": 14},
        mm_tokens_per_image=4,
    )
    model = transformers.Gemma3ForConditionalGeneration(config)
    model.save_pretrained(folder, save_original_format=names_of_the_hub)
    assert logits_error(folder, repacked(folder, tmp_path)) < CLOSE


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "mistral"},
        {"kind": "phi3"},
        {"kind": "qwen2", "use_sliding_window": True, "max_window_layers": 1},
    ],
    ids=lambda settings: settings["kind"],
)
def test_a_window_that_llama_cpp_lacks_ends_the_context(settings, tmp_path):
    folder = tiny_model(tmp_path / "tiny", **settings, sliding_window=100)
    path = repacked(folder, tmp_path)
    assert open_engine("llama.cpp", path).info.context == 100
    assert logits_error(folder, path, TOKENS[:100]) < CLOSE


def test_qwen_2s_unused_window_ends_nothing(tmp_path):
    folder = tiny_model(tmp_path / "tiny", "qwen2")
    edit_json(folder / "config.json", sliding_window=8, layer_types=None)
    path = repacked(folder, tmp_path)
    assert open_engine("llama.cpp", path).info.context == 512
    assert logits_error(folder, path) < CLOSE


@pytest.mark.skipif(not REAL_CONFIGS.is_dir(), reason="needs the shared data")
def test_published_configs_are_accepted():
    configs = [json.loads(file.read_bytes()) for file in REAL_CONFIGS.glob("*/config.json")]
    known = [config for config in configs if config["model_type"] in repacking.ARCHITECTURES]
    assert len(known) >= 9
    for config in known:
        model = Model(config)
        writer = gguf.GGUFWriter(None, model.architecture.name)
        model.write_settings(writer)
        theirs = transformers.AutoConfig.for_model(**config).get_text_config()
        written = {key.partition(".")[2]: each.value for key, each in writer.kv_data[0].items()}
        rope = theirs.rope_parameters.get("full_attention", theirs.rope_parameters)
        assert written["context_length"] == theirs.max_position_embeddings
        assert written["attention.head_count_kv"] == theirs.num_key_value_heads
        assert written["rope.freq_base"] == rope["rope_theta"]
        assert written["rope.scaling.attn_factor"] == 1


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_defaults_are_those_of_transformers(kind):
    theirs = transformers.AutoConfig.for_model(kind, use_sliding_window=True)
    rope = theirs.rope_parameters.get("full_attention", theirs.rope_parameters)
    for key, value in ARCHITECTURES[kind].defaults.items():
        if value is not None and key != "use_sliding_window":
            assert value == rope.get(key, getattr(theirs, key, value)), key


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "olmo2"}, "its olmo2 architecture"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"residual_multiplier": 0.2}, "residual_multiplier=0.2"),
        ({"sliding_window": 8}, "sliding_window=8"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Llama"}}, "auto_map='own.Llama'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic RoPE"),
        ({"rope_scaling": YARN | {"beta_fast": 16}}, "beta_fast=16"),
        ({"rope_scaling": YARN | {"mscale": 0.7}}, "mscale=0.7"),
        ({"hidden_size": None}, "without hidden_size"),
        ({"hidden_size": "wide"}, "hidden_size='wide'"),
        ({"model_type": "qwen2", "head_dim": 64}, "head_dim=64"),
        ({"model_type": "qwen3", "attention_bias": True}, "attention_bias=True"),
        ({"model_type": "qwen3_moe"}, "norm_topk_prob=False"),
        ({"model_type": "qwen3_moe", "norm_topk_prob": True, "mlp_only_layers": [0]}, "mlp_only"),
        ({"model_type": "gemma3_text", "sliding_window": None}, "no sliding window"),
        ({"model_type": "gemma2"}, "tie_word_embeddings=False"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "bidirectional"),
        ({"model_type": "gemma3_text", "attn_logit_softcapping": 50}, "attn_logit_softcapping"),
    ],
)
def test_what_would_come_out_wrong_is_refused_by_name(change, cause, tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "tiny")
    edit_json(folder / "config.json", **change)
    assert_refused(folder, cause)

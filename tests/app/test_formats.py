import json

import pytest
import torch

from loaders.errors import LoadstoneError
from loaders.facts import Quantisation
from modules.library.catalog import Library
from modules.library.inspection import inspect_model
from modules.paths import ROOT
from tests.support.models import (
    AWQ,
    EXL2,
    GPTQ,
    LLAMA_13B,
    QWEN_32B,
    described,
    safetensors_bytes,
    write_gguf,
)
from tests.support.tiny import edit_json

SHARED = ROOT.parent / "shared/data/configs"
STEM = "model.layers.0.mlp.up_proj"
# A projection of 256 inputs and 64 outputs, in groups of 128.
GPTQ_TENSORS = {"qweight": ("I32", 32, 64), "qzeros": ("I32", 2, 8), "scales": ("F16", 2, 64)}
AWQ_TENSORS = GPTQ_TENSORS | {"qweight": ("I32", 256, 8)}
ANY = ("U8", 4)
GEMMA_3_TEXT = {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34}
GEMMA_3_TEXT |= {"sliding_window": 1024}


def folder_with(tmp_path, tensors, config=None, files=None, name="weights.safetensors"):
    for file, values in {"config.json": LLAMA_13B | (config or {}), **(files or {})}.items():
        (tmp_path / file).write_text(json.dumps(values))
    named = {f"{STEM}.{part}": layout for part, layout in tensors.items()}
    (tmp_path / name).write_bytes(safetensors_bytes(named))
    return tmp_path


def facts_of(folder):
    return inspect_model("m", folder, weights_needed=False).facts


@pytest.mark.parametrize(
    ("format_", "tensors"),
    [
        ("safetensors", {"weight": ("F16", 4)}),
        ("gptq", GPTQ_TENSORS),
        ("awq", AWQ_TENSORS),
        ("exl2", {"q_weight": ANY, "q_scale": ANY}),
        ("exl3", {"trellis": ANY, "suh": ANY}),
        ("aqlm", {"codes": ANY, "codebooks": ANY, "scales": ANY}),
        ("hqq", {"W_q": ANY, "scale": ANY}),
        ("quip", {"Qidxs": ANY, "SU": ANY}),
        ("bitsandbytes", {"weight": ANY, "weight.absmax": ANY}),
        ("bitsandbytes", {"weight": ANY, "SCB": ANY}),
        ("compressed-tensors", {"weight_packed": ANY, "weight_scale": ANY}),
        ("fp8", {"weight": ("F8_E4M3", 4), "weight_scale_inv": ANY}),
    ],
)
def test_the_tensors_alone_tell_the_format_whatever_the_name(tmp_path, format_, tensors):
    (folder := tmp_path / "model-GGUF-AWQ").mkdir()
    assert facts_of(folder_with(folder, tensors)).format == format_


@pytest.mark.known_fault("quantisation is stated beside the config, within it, or in odd numbers")
@pytest.mark.parametrize(
    ("format_", "bits", "config", "files"),
    [
        ("gptq", 3, {}, {"quantize_config.json": {"bits": 3, "group_size": -1}}),
        ("awq", 4, {}, {"quant_config.json": {"w_bit": 4, "q_group_size": 64}}),
        ("exl3", 3.84, {}, {"quantization_config.json": {"quant_method": "exl3", "bits": 3.84}}),
        ("awq", 4, {"text_config": {"quantization_config": AWQ}}, {}),
        ("bitsandbytes", 8, {"quantization_config": {"load_in_8bit": True}}, {}),
        ("quip", 4, {"quip_params": {"codebook": "E8P12RVQ4B"}}, {}),
        ("fp8", 8, {"quantization_config": {"quant_method": "fbgemm_fp8"}}, {}),
        ("mxfp4", 4, {"quantization_config": {"quant_method": "mxfp4"}}, {}),
    ],
)
def test_the_json_alone_tells_the_format(tmp_path, format_, bits, config, files):
    (folder_with(tmp_path, {}, config, files) / "weights.safetensors").unlink()
    assert (facts_of(tmp_path).format, facts_of(tmp_path).bits) == (format_, bits)


def test_numbers_written_as_text_give_the_same_facts():
    def as_text(values):
        return {k: str(v) if type(v) in (int, float) else v for k, v in values.items()}

    assert described(as_text(LLAMA_13B), as_text(EXL2)) == described(LLAMA_13B, EXL2)


def test_the_tensors_overrule_the_json(tmp_path):
    wrong = {"quantization_config": GPTQ | {"bits": 8, "group_size": 32}}
    assert facts_of(folder_with(tmp_path, GPTQ_TENSORS, wrong)).quantisation == Quantisation(
        4, 128, packing="gptq"
    )
    assert facts_of(folder_with(tmp_path, AWQ_TENSORS, wrong)).format == "awq"


def test_gptq_that_says_nothing_of_itself_is_taken_for_the_harder_case(tmp_path):
    facts = facts_of(folder_with(tmp_path, GPTQ_TENSORS | {"g_idx": ("I32", 256)}))
    assert facts.quantisation == Quantisation(
        4, 128, act_order=True, symmetric=False, packing="gptq"
    )


def test_a_pickle_that_says_nothing_of_itself_is_taken_for_the_harder_case(tmp_path):
    (folder_with(tmp_path, {}) / "weights.safetensors").unlink()
    torch.save({f"{STEM}.qweight": torch.zeros(1)}, tmp_path / "4bit.pt")
    scheme = facts_of(tmp_path).quantisation
    assert (scheme.symmetric, scheme.act_order) == (False, True)


@pytest.mark.parametrize("config", [{}, {"quantization_config": GPTQ}])
def test_a_short_last_group_does_not_change_the_group_size(tmp_path, config):
    tensors = {"qweight": ("I32", 72, 64), "qzeros": ("I32", 5, 8), "scales": ("F16", 5, 64)}
    assert facts_of(folder_with(tmp_path, tensors, config)).quantisation.group_size == 128


def test_aqlms_codebooks_tell_its_scheme(tmp_path):
    facts = facts_of(folder_with(tmp_path, {"codes": ANY, "codebooks": ("F16", 3, 256, 1, 4)}))
    assert (facts.bits, facts.packing) == (6, "3x8")


def test_awq_packed_for_gemv_is_told_apart(tmp_path):
    tensors = {"qweight": ("I32", 64, 32), "qzeros": ("I32", 64, 1), "scales": ("F16", 64, 8)}
    assert facts_of(folder_with(tmp_path, tensors)).packing == "gemv"


def test_the_index_that_a_quantiser_left_behind_is_ignored(tmp_path):
    stale = {
        "model.safetensors.index.json": {"weight_map": {"a": "model-00001-of-00002.safetensors"}}
    }
    assert facts_of(folder_with(tmp_path, {"q_weight": ANY}, files=stale)).format == "exl2"


def test_a_missing_shard_is_named_with_no_index(tmp_path):
    folder_with(tmp_path, {"q_weight": ANY}, name="output-00002-of-00002.safetensors")
    with pytest.raises(LoadstoneError, match=r"output-00001-of-00002\.safetensors is missing"):
        inspect_model("m", tmp_path)


@pytest.mark.parametrize(
    ("file", "key", "format_"),
    [
        ("qmodel.pt", "W_q", "hqq"),
        ("4bit.pt", "qweight", "gptq"),
        ("pytorch_model.bin", "weight", "pytorch"),
        ("gptq_model-4bit-128g.bin", "qweight", "gptq"),
    ],
)
def test_pickles_are_told_without_unpickling(tmp_path, file, key, format_):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_13B))
    torch.save({f"{STEM}.{key}": torch.ones(2), "nested": {key: torch.ones(2)}}, tmp_path / file)
    assert (facts_of(tmp_path).format, facts_of(tmp_path).is_pickled) == (format_, True)


def test_what_cannot_run_is_listed_with_the_reason_and_what_is_not_for_chat_is_left_out(tmp_path):
    for name in ("mlx", "lora", "bert", "bare"):
        (tmp_path / name).mkdir()
    folder_with(tmp_path / "mlx", {"weight": ANY, "scales": ANY}, {"quantization": {"bits": 4}})
    folder_with(tmp_path / "bert", {"weight": ANY}, {"architectures": ["BertModel"]})
    (folder_with(tmp_path / "lora", {"lora_A.weight": ANY}) / "config.json").unlink()
    (folder_with(tmp_path / "bare", GPTQ_TENSORS) / "config.json").unlink()
    write_gguf(tmp_path / "vision.gguf", "clip")
    write_gguf(tmp_path / "tuned.gguf", keys={"adapter.type": "lora"})
    write_gguf(tmp_path / "mmproj-by-name-only.bin")
    (tmp_path / "ggml-model-q4_0.bin").write_bytes(b"tjgg\x03\0\0\0")
    library = Library([tmp_path])
    bare, ggml, mlx, gguf = library.scan()
    assert "gptq, but it has no config.json" in bare.problem
    assert "old GGML format" in ggml.problem
    assert "MLX format" in mlx.problem
    assert gguf.facts.format == "gguf"
    for name, what in {
        "lora": "LoRA",
        "tuned": "LoRA",
        "vision": "projector",
        "bert": "Bert",
    }.items():
        with pytest.raises(LoadstoneError, match=f"{what}.*not a chat model"):
            library.named(name)


@pytest.mark.known_fault("a config leaves sizes out, or states a window that it does not use")
@pytest.mark.parametrize(
    ("config", "layers", "keys", "window", "context"),
    [
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, 32, 4096, None, 2048),
        (LLAMA_13B | {"num_key_value_heads": None}, 40, 5120, None, 4096),
        (QWEN_32B | {"sliding_window": 4096, "use_sliding_window": False}, 64, 1024, None, 32768),
        (QWEN_32B | {"model_type": "qwen3", "head_dim": 64}, 64, 512, None, 32768),
        ({"model_type": "gemma3", "text_config": GEMMA_3_TEXT}, 34, 1024, 1024, 131072),
    ],
)
def test_what_a_config_leaves_unsaid_is_as_in_transformers(config, layers, keys, window, context):
    facts = described(config)
    first, *others = facts.shape.layers
    assert (1 + len(others), first.keys, first.window) == (layers, keys, window)
    assert (facts.trained_context, facts.shape.vocabulary > 0) == (context, True)


@pytest.mark.known_fault("a real config is misread")
@pytest.mark.parametrize(
    ("name", "format_", "context", "gib", "cache_kib"),
    [
        ("Llama-3-8B", "safetensors", 8192, 15.0, 128),
        ("Mixtral-8x7B", "safetensors", 32768, 87.0, 128),
        ("Qwen2.5-32B", "safetensors", 131072, 61.0, 256),
        ("awq-Qwen3-4B", "awq", 40960, 2.5, 144),
        ("compressed-tensors-GLM-4.7", "compressed-tensors", 202752, 330, 368),
        ("exl3-GLM-4.7", "exl3", 202752, 160, 368),
        ("fp8-Qwen3-0.6B", "fp8", 40960, 0.7, 112),
        ("gemma-3-27b-nested", "safetensors", 131072, 51.0, 80),
        ("gptq-moe-Qwen3-30B-A3B", "gptq", 40960, 15.7, 96),
        ("gptq-old-wizard-mega-13B", "gptq", 2048, 6.8, 800),
    ],
)
def test_real_configs(name, format_, context, gib, cache_kib):
    if not SHARED.is_dir():
        pytest.skip("the real configs are not beside this checkout")
    facts = facts_of(SHARED / name)
    unwindowed = sum(each.keys + each.values for each in facts.shape.layers if not each.window)
    assert (facts.format, facts.trained_context, unwindowed * 2 / 1024) == (
        format_,
        context,
        cache_kib,
    )
    assert facts.weights.total / 2**30 == pytest.approx(gib, rel=0.03)


def test_settings_left_over_from_a_quantised_model_do_not_count(folder):
    edit_json(folder / "config.json", quantization_config={"quant_method": "awq"})
    assert inspect_model("m", folder).facts.format == "safetensors"

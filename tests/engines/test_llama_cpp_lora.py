"""GGUF adapters on llama.cpp, against the same adapter merged in Transformers."""

import gguf
import peft
import pytest
import torch

from loaders.errors import LoadstoneError
from tests.support.engines import open_engine, repacked
from tests.support.quantised import dequantised, quantised
from tests.support.repacks import (
    TOKENS,
    both_logits,
    reference_model,
    relative_error,
    with_weights,
)
from tests.support.tiny import tiny_model

RANK, ALPHA, HEAD = 4, 12, 32


def adapted(folder):
    torch.manual_seed(0)
    settings = peft.LoraConfig(
        r=RANK, lora_alpha=ALPHA, target_modules="all-linear", init_lora_weights=False
    )
    return peft.get_peft_model(reference_model(folder), settings)


def write_adapter(path, model, architecture="llama", invocation=()):
    """As llama.cpp's convert_lora_to_gguf.py does."""
    names = gguf.TensorNameMap(gguf.MODEL_ARCH[architecture.upper()], 8)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, ALPHA)
    if invocation:
        array, numbers = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT32
        writer.add_key_value(gguf.Keys.Adapter.ALORA_INVOCATION_TOKENS, invocation, array, numbers)
    for name, tensor in peft.get_peft_model_state_dict(model).items():
        module, half, _ = name.removeprefix("base_model.model.").rsplit(".", 2)
        values = tensor.numpy()
        if architecture == "llama" and half == "lora_B" and module.endswith(("q_proj", "k_proj")):
            values = values.reshape(-1, 2, HEAD // 2, RANK).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(f"{names.get_name(module)}.weight.{half.lower()}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"lora": str(path)}


@pytest.mark.parametrize(
    ("kind", "format", "close"),
    [
        ("llama", None, 0.004),
        ("qwen2", None, 0.004),
        ("phi3", None, 0.004),
        ("llama", "gptq", 0.06),
    ],
)
def test_an_adapter_gives_the_merged_models_logits(kind, format, close, tmp_path):
    folder = plain = tiny_model(tmp_path / "tiny", kind)
    if format:
        folder = quantised(plain, tmp_path / "packed", format)
        plain = with_weights(plain, tmp_path / "plain", dequantised(folder))
    path, model = repacked(folder, tmp_path), adapted(plain)
    settings = write_adapter(tmp_path / "adapter.gguf", model, kind)
    merged = model.merge_and_unload()
    with_it, without = (
        open_engine("llama.cpp", path, settings=settings),
        open_engine("llama.cpp", path),
    )
    assert relative_error(*both_logits(merged, with_it, TOKENS)) < close
    assert relative_error(*both_logits(merged, without, TOKENS)) > 0.5


@pytest.mark.parametrize(
    ("base", "options", "cause"),
    [
        ({"intermediate_size": 64}, {}, "incorrect shape.*made for this model"),
        ({"num_hidden_layers": 3}, {}, r"blk\.2\..* does not exist in base model"),
        ({}, {"architecture": "qwen2"}, "arch mismatch"),
        ({}, {"invocation": [1, 2]}, "activated LoRA"),
    ],
)
def test_a_wrong_adapter_is_refused_with_its_name(base, options, cause, tiny_llama, tmp_path):
    model = adapted(tiny_model(tmp_path / "other", **base))
    settings = write_adapter(tmp_path / "adapter.gguf", model, **options)
    with pytest.raises(LoadstoneError, match=f"adapter.gguf.*{cause}"):
        open_engine("llama.cpp", repacked(tiny_llama, tmp_path), settings=settings)

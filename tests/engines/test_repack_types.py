"""Another type for an exact repack holds the same numbers, or is refused."""

import pytest
import torch

from loaders.errors import LoadstoneError
from tests.support.engines import repacked
from tests.support.quantised import quantised, read_tensors
from tests.support.repacks import assert_weights, decoded, edited_tensors, kinds_in
from tests.support.tiny import tiny_model


def layers_of(folder):
    return {k: v.float() for k, v in read_tensors(folder).items() if k.endswith("proj.weight")}


@pytest.mark.parametrize("format", ["gptq", "awq"])
def test_wider_blocks_hold_the_same_weights(tiny_llama, tmp_path, format):
    folder = quantised(tiny_llama, tmp_path / format, format)
    usual = decoded(repacked(folder, tmp_path), layers_of(tiny_llama))
    assert_weights(path := repacked(folder, tmp_path, layer_type="q8_0"), usual)
    assert kinds_in(path)["layers"] == {"Q8_0"}


@pytest.mark.parametrize(
    ("dtype", "other", "lost"), [(torch.bfloat16, "f16", 1e-9), (torch.float16, "bf16", 1.001)]
)
def test_the_other_16_bit_type_is_taken_only_if_every_weight_survives(tmp_path, dtype, other, lost):
    folder = tiny_model(tmp_path / "tiny", dtype=dtype)
    with edited_tensors(folder) as tensors:
        for tensor in tensors.values():
            tensor.copy_((tensor * 64).round() / 64)
    assert_weights(path := repacked(folder, tmp_path, layer_type=other), layers_of(folder))
    assert kinds_in(path)["layers"] == {other.upper()}
    with edited_tensors(folder) as tensors:
        tensors["model.layers.1.mlp.up_proj.weight"][3, 5] = lost
    with pytest.raises(LoadstoneError, match=r"would round some weights of model\.layers\.1\.mlp"):
        repacked(folder, tmp_path, layer_type=other)

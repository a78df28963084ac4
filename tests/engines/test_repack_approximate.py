"""HQQ and AQLM against their own libraries, and EXL2 against the format's definition."""

import random
import shutil

import numpy as np
import pytest
import torch
from aqlm.utils import _dequantize_weight

from loaders.repack import encoding
from tests.support import hqq_models
from tests.support.engines import repacked
from tests.support.hqq_models import Hqq
from tests.support.quantised import dequantised, quantised
from tests.support.repacks import (
    ROUNDING,
    assert_refused,
    assert_weights,
    edited_tensors,
    kinds_in,
    logits_error,
    with_weights,
)
from tests.support.tiny import tiny_model

UP = "model.layers.1.mlp.up_proj"
HQQ = [
    *(Hqq(nbits) for nbits in (8, 6, 4, 3, 2, 1.58, 1)),
    Hqq(axis=0),
    Hqq(3, axis=0),
    Hqq(group_size=None),
    Hqq(group_size=None, axis=0),
    Hqq(dtype="bfloat16", view_as_float=True),
    Hqq(form="safetensors"),
    Hqq(3, 32, 0, "safetensors", "float16"),
    Hqq(axis=0, form="old-pickle"),
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("source") / "tiny", tie_word_embeddings=True)


@pytest.fixture(scope="module")
def hqq_folders(source):
    return dict(zip(HQQ, hqq_models.hqq_models(source, *HQQ), strict=True))


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(encoding, "SLAB", 1)


def assert_close(folder, source, weights, scratch, error=ROUNDING):
    path = repacked(folder, scratch, exact=False)
    assert_weights(path, weights, error)
    assert kinds_in(path) == {"layers": {"Q8_0"}, "tables": {"Q8_0"}}
    assert logits_error(with_weights(source, scratch / "plain", weights), path) < 0.08


@pytest.mark.parametrize("variant", HQQ, ids=lambda v: "-".join(map(str, vars(v).values())))
def test_hqq(variant, hqq_folders, source, tmp_path):
    folder = hqq_folders[variant]
    error = ROUNDING * (3 if variant.dtype == "bfloat16" else 1)  # HQQ decodes in that type
    assert_close(folder, source, hqq_models.dequantised(folder), tmp_path, error)


def test_a_damaged_hqq_pickle_is_named(hqq_folders, tmp_path):
    folder = shutil.copytree(hqq_folders[Hqq()], tmp_path / "tiny")
    file = folder / "qmodel.pt"
    weights = torch.load(file, weights_only=True)
    assert_refused(folder, "a format that no GGUF block holds")
    weights[UP]["W_q"] = weights[UP]["W_q"][1:]
    torch.save(weights, file)
    assert_refused(folder, f"wrong shape for {UP}.W_q", "model_damaged", exact=False)
    del weights[UP]["scale"]
    torch.save(weights, file)
    assert_refused(folder, f"lacks the tensor {UP}.scale", "model_damaged", exact=False)
    file.write_bytes(file.read_bytes()[:5000])
    assert_refused(folder, "qmodel.pt is truncated", "model_damaged", exact=False)


@pytest.mark.parametrize(("codebooks", "code_bits"), [(2, 8), (1, 16)])
def test_aqlm(codebooks, code_bits, source, tmp_path):
    folder = quantised(
        source, tmp_path / "packed", "aqlm", codebooks=codebooks, code_bits=code_bits
    )
    assert_close(folder, source, dequantised(folder), tmp_path)


def test_aqlm_with_tall_tiles_and_codes_past_the_sign_bit(source, tmp_path):
    folder = shutil.copytree(source, tmp_path / "packed")
    codes, books = torch.randint(2**16, (32, 32, 2)), torch.randn(2, 2**16, 3, 4)
    scales = torch.rand(32, 1, 1, 1)
    with edited_tensors(folder) as tensors:
        del tensors[f"{UP}.weight"]
        parts = {"codes": codes.to(torch.int16), "codebooks": books, "scales": scales}
        tensors |= {f"{UP}.{part}": values for part, values in parts.items()}
    expected = {f"{UP}.weight": _dequantize_weight(codes, books, scales)}
    assert_weights(repacked(folder, tmp_path, exact=False), expected, ROUNDING)


def words(fields, bits):
    stream = sum(int(field) << place * bits for place, field in enumerate(fields))
    return np.frombuffer(stream.to_bytes(len(fields) * bits // 8, "little"), np.int32)


def exl2(weight, widths):
    """ExLlamaV2 quantises only on a GPU, so this follows its packer and kernels by hand."""
    outputs, inputs = weight.shape
    order = np.array(random.Random(0).sample(range(inputs), inputs))
    rows = np.pad(weight.float().numpy().T[order], [(0, 0), (0, -outputs % 32)])
    groups = np.split(rows, range(32, inputs, 64))  # the first is smaller
    packed, table, levels, largest, decoded = [], [], [], [], []
    for group, bits in zip(groups, widths, strict=False):
        middle = 2 ** (bits - 1)
        wanted = np.abs(group).max(0) / middle
        largest.append(np.float16(wanted.max()))
        level = np.clip(np.ceil(16 * np.sqrt(wanted / largest[-1])), 1, 16)
        scale = level**2 * np.float32(largest[-1]) / 256
        codes = np.clip(np.round(group / scale) + middle, 0, 2 * middle - 1)
        table += [bits, sum(map(len, packed))]
        packed.append(np.stack([words(column, bits) for column in codes.T], axis=1))
        levels.append(words(level - 1, 4))
        decoded.append((codes - middle) * scale)
    parts = {
        "q_weight": np.vstack(packed),
        "q_groups": np.array(table, np.int16),
        "q_scale": np.stack(levels),
        "q_scale_max": np.array(largest),
        "q_invperm": order.argsort().astype(np.int32),
    }
    matrix = np.vstack(decoded)[order.argsort(), :outputs].T.astype(np.float32)
    return {part: torch.from_numpy(values) for part, values in parts.items()}, matrix


def as_exl2(source, folder, widths):
    shutil.copytree(source, folder)
    expected = {}
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith(("proj.weight", "head.weight"))]:
            parts, expected[name] = exl2(tensors.pop(name), widths)
            tensors |= {name.replace("weight", part): values for part, values in parts.items()}
    return expected


def test_the_bit_stream_is_the_documented_one():
    assert words([*range(8)] * 4, 3).view(np.uint32).tolist() == [
        0x88FAC688,
        0xC688FAC6,
        0xFAC688FA,
    ]


@pytest.mark.parametrize("widths", [(8, 6, 5), (4, 3, 2), (5, 5, 4)])
def test_exl2(widths, tmp_path):
    source = tiny_model(tmp_path / "tiny", vocab_size=500)  # so that the output layer is padded
    expected = as_exl2(source, tmp_path / "packed", widths)
    assert_close(tmp_path / "packed", source, expected, tmp_path)


def test_exl2_cuts_phi_3s_projections_apart(tmp_path):
    source = tiny_model(tmp_path / "tiny", "phi3")
    cut = shutil.copytree(source, tmp_path / "cut")
    with edited_tensors(cut) as tensors:
        for name in list(tensors):
            for fused, sizes in (
                ("qkv", {"q": 128, "k": 64, "v": 64}),
                ("gate_up", {"gate": 96, "up": 96}),
            ):
                if fused in name:
                    pieces = zip(sizes, tensors.pop(name).split([*sizes.values()]), strict=True)
                    tensors |= {name.replace(fused, each): piece for each, piece in pieces}
    as_exl2(cut, tmp_path / "packed", (8, 8, 8))
    assert logits_error(source, repacked(tmp_path / "packed", tmp_path, exact=False)) < 0.08


def test_exl2_groups_that_do_not_add_up_are_named(source, tmp_path):
    as_exl2(source, folder := tmp_path / "packed", (4, 4, 4))
    with edited_tensors(folder) as tensors:
        tensors[f"{UP}.q_groups"][0] = 8
    assert_refused(folder, f"wrong shape for {UP}.q_groups", "model_damaged", exact=False)

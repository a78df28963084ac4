"""GPTQ and AWQ from their real packers. Both sides are decoded, each by its own library."""

import json

import pytest
import torch
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

from loaders.repack import encoding
from tests.support.engines import open_engine, repacked
from tests.support.product import SMALL
from tests.support.quantised import cached, dequantised, quantised
from tests.support.repacks import (
    ROUNDING,
    assert_refused,
    assert_weights,
    edited_tensors,
    kinds_in,
    logits_error,
    with_weights,
)
from tests.support.tiny import edit_json, tiny_model

UP = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("source") / "tiny", intermediate_size=192)


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(encoding, "SLAB", 1)


@pytest.fixture
def packed(source, tmp_path):
    return lambda format="gptq", **options: quantised(
        source, tmp_path / "packed", format, **options
    )


def assert_exact(folder, expected, *kinds):
    path = repacked(folder, folder.parent)
    assert_weights(path, expected)
    assert kinds_in(path) == {"layers": set(kinds), "tables": {"Q8_0"}}
    return path


def edit_scheme(folder, **changes):
    scheme = json.loads((folder / "config.json").read_text())["quantization_config"]
    edit_json(folder / "config.json", quantization_config=scheme | changes)


@pytest.mark.parametrize("v2", [False, True], ids=["v1", "v2"])
@pytest.mark.parametrize(
    ("bits", "sym", "kind"),
    [
        *((bits, sym, "Q4_0") for bits in (2, 3) for sym in (True, False)),
        (4, True, "Q4_0"),
        (4, False, "Q5_0"),
        (8, True, "Q8_0"),
    ],
)
def test_every_gptq_weight_is_equal(bits, sym, kind, v2, packed):
    folder = packed(bits=bits, sym=sym, v2=v2)
    assert_exact(folder, dequantised(folder), kind)


@pytest.mark.parametrize(
    ("format", "group_size", "kind"),
    [("gptq", 128, "Q4_0"), ("gptq", -1, "Q4_0"), ("awq", 32, "Q5_0"), ("awq", 64, "Q5_0")],
)
def test_each_size_of_group_runs_as_its_weights_do(format, group_size, kind, packed, source):
    folder = packed(format, group_size=group_size)
    weights = dequantised(folder)
    path = assert_exact(folder, weights, kind)
    assert logits_error(with_weights(source, folder.parent / "plain", weights), path) < 0.05


@pytest.mark.parametrize(
    ("format", "settings"),
    [
        ("gptq", {"kind": "mixtral", "num_local_experts": 4}),
        (
            "awq",
            {
                "kind": "qwen3_moe",
                "num_experts": 8,
                "moe_intermediate_size": 64,
                "norm_topk_prob": True,
            },
        ),
        ("awq", {"kind": "qwen2"}),
        ("gptq", {"kind": "phi3"}),
    ],
    ids=lambda each: each if isinstance(each, str) else each["kind"],
)
def test_experts_biases_and_fused_projections(format, settings, tmp_path):
    folder = quantised(tiny_model(tmp_path / "tiny", **settings), tmp_path / "packed", format)
    path = assert_exact(folder, dequantised(folder), "Q4_0" if format == "gptq" else "Q5_0")
    assert open_engine("llama.cpp", path).info.context


@pytest.mark.parametrize("g_idx", ["kept", "all zero", "missing"])
@pytest.mark.parametrize("settings", ["quantize_config.json", None])
def test_the_layouts_of_2023(settings, g_idx, packed):
    folder = packed(sym=False, group_size=64)
    expected = dequantised(folder)
    edit_json(folder / "config.json", quantization_config=None)
    if settings:
        (folder / settings).write_text(json.dumps({"bits": 4, "group_size": 64, "sym": False}))
    with edited_tensors(folder) as tensors:
        for stem in (name.removesuffix("weight") for name in expected):
            tensors[f"{stem}bias"] = torch.zeros(tensors[f"{stem}scales"].shape[1]).half()
            if g_idx == "missing":
                del tensors[f"{stem}g_idx"]
            elif g_idx == "all zero":
                tensors[f"{stem}g_idx"].zero_()
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(16)
    (folder / "model.safetensors").rename(folder / "tiny-4bit-64g.no-act.order.safetensors")
    assert_exact(folder, expected, "Q5_0")


def test_a_gptq_pickle(packed):
    folder = packed()
    expected = dequantised(folder)
    with edited_tensors(folder) as tensors:
        torch.save(tensors, folder / "tiny-4bit-32g.pt")
    (folder / "model.safetensors").unlink()
    assert_exact(folder, expected, "Q4_0")


def test_symmetric_v2_zeros_are_known_without_their_settings(packed):
    folder = packed(v2=True)
    expected = dequantised(folder)
    edit_json(folder / "config.json", quantization_config=None)
    assert_exact(folder, expected, "Q4_0")


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_a_v1_zero_point_of_0_is_read_as_gptqmodel_wrote_it(bits, packed):
    folder = packed(bits=bits, sym=False, v2=True)
    with edited_tensors(folder) as tensors:
        tensors[f"{UP}.qzeros"] &= ~(2**bits - 1)
    expected = dequantised(folder)
    with edited_tensors(folder) as tensors:
        for name in (name for name in tensors if name.endswith("qzeros")):
            layer = TorchLinear(bits, 32, False, False, 32, 32)
            layer.qzeros = tensors[name]
            convert_gptq_v2_to_v1_format_module(layer, layer)
    edit_scheme(folder, checkpoint_format="gptq", meta={"quantizer": ["gptqmodel:7.6.0"]})
    assert_weights(repacked(folder, folder.parent), expected)


def test_other_writers_wrap_a_v1_zero_point_of_0_in_its_own_field(packed):
    folder = packed(v2=True)
    with edited_tensors(folder) as tensors:
        tensors[f"{UP}.qzeros"].fill_(0x12345670)
    expected = dequantised(folder)[f"{UP}.weight"]
    with edited_tensors(folder) as tensors:
        tensors[f"{UP}.qzeros"].fill_(0x0123456F)
    edit_scheme(folder, checkpoint_format="gptq")
    assert_weights(repacked(folder, folder.parent), {f"{UP}.weight": expected})


def with_scales(folder, change):
    with edited_tensors(folder) as tensors:
        tensors |= {name: change(name, v) for name, v in tensors.items() if "scales" in name}
    return dequantised(folder)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_wider_scales_that_float16_holds(dtype, packed):
    folder = packed("awq")
    assert_exact(folder, with_scales(folder, lambda _, scales: scales.to(dtype)), "Q5_0")


def test_a_rare_scale_that_float16_cannot_hold_widens_its_matrix(packed):
    folder, rare = packed("awq"), "model.layers.0.self_attn.k_proj.scales"
    expected = with_scales(folder, lambda name, v: v.bfloat16() * (1e-5 if name == rare else 1))
    assert_exact(folder, expected, "Q5_0", "F32")


def test_such_scales_throughout_are_refused_unless_rounding_was_planned(packed):
    folder = packed("awq")
    expected = with_scales(folder, lambda _, scales: scales.float() * 1.0001)
    assert_refused(folder, "q_proj, which has scales that float16 cannot hold")
    assert_weights(repacked(folder, folder.parent, exact=False), expected, ROUNDING)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"act_order": True}, "act-order"),
        ({"act_order": True, "bits": 3, "sym": False}, "act-order"),
        ({"group_size": 16}, "groups that are no multiple of 32"),
        ({"bits": 8, "sym": False}, "asymmetric 8-bit"),
    ],
)
def test_other_gptq_is_rounded_only_if_the_plan_said_so(options, cause, packed):
    folder = packed(**options)
    expected = dequantised(folder)
    edit_scheme(folder, desc_act=False, sym=True)
    assert_refused(folder, f"q_proj, which has .*{cause}.*where the plan promised")
    path = repacked(folder, folder.parent, exact=False)
    assert_weights(path, expected, ROUNDING)
    assert kinds_in(path)["layers"] == {"Q8_0"}


@pytest.mark.parametrize("format", ["gptq", "awq"])
@pytest.mark.parametrize("part", ["qweight", "qzeros", "scales"])
def test_a_missing_or_misshapen_tensor_is_named(format, part, packed):
    folder, name = packed(format), f"{UP}.{part}"
    with edited_tensors(folder) as tensors:
        tensors[name] = tensors[name][:, :-1]
    assert_refused(folder, f"wrong shape for {name}", "model_damaged")
    with edited_tensors(folder) as tensors:
        del tensors[name]
    assert_refused(folder, f"lacks the tensor {name}", "model_damaged")


def test_what_else_is_refused(packed):
    folder = packed()
    assert_refused(folder, "quantised already", exact=False, quantise="4bit")
    with edited_tensors(folder) as tensors:
        tensors[f"{UP}.g_idx"][5] = 99
    assert_refused(folder, f"{UP}.g_idx", "model_damaged")
    with edited_tensors(folder) as tensors:
        tensors[f"{UP}.bias"] = torch.ones(192)
    assert_refused(folder, f"unknown tensor {UP}.bias")
    edit_scheme(folder, checkpoint_format="marlin")
    assert_refused(folder, "marlin packing")


@pytest.mark.long
@pytest.mark.parametrize(("format", "kind"), [("gptq", "Q4_0"), ("awq", "Q5_0")])
def test_every_weight_of_a_real_model_is_equal(format, kind, tmp_path):
    folder = cached(SMALL, format, group_size=64)
    path = repacked(folder, tmp_path)
    assert_weights(path, dequantised(folder))
    assert kinds_in(path)["layers"] == {kind}

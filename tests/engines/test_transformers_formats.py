"""Every quantised format gives the logits of its weights, decoded apart from the loader."""

import json
import re
import shutil

import numpy as np
import pytest
import torch

from loaders.errors import LoadstoneError
from tests.support import packers
from tests.support.logits import error_of, logits, plain_copy, rewrite
from tests.support.quantised import quantised, read_tensors
from tests.support.tiny import edit_json, tiny_model

EXACT, IN_16_BITS = 0.004, 0.04  # the CPU's 4-bit kernels compute in bfloat16
FORMATS = {
    "gptq": ("gptq", {}, IN_16_BITS),
    "gptq-asymmetric-v1": ("gptq", {"sym": False}, IN_16_BITS),
    "gptq-asymmetric-v2": ("gptq", {"sym": False, "v2": True}, IN_16_BITS),
    "gptq-act-order": ("gptq", {"act_order": True, "group_size": 64}, IN_16_BITS),
    "gptq-no-groups": ("gptq", {"group_size": -1, "sym": False}, IN_16_BITS),
    "gptq-16": ("gptq", {"group_size": 16}, EXACT),
    "gptq-2": ("gptq", {"bits": 2, "sym": False}, EXACT),
    "gptq-3": ("gptq", {"bits": 3, "sym": False, "act_order": True}, EXACT),
    "gptq-8": ("gptq", {"bits": 8, "v2": True}, EXACT),
    "awq": ("awq", {}, IN_16_BITS),
    "awq-16": ("awq", {"group_size": 16}, EXACT),
    "aqlm": ("aqlm", {}, EXACT),
    "aqlm-1x12": ("aqlm", {"codebooks": 1, "code_bits": 12}, EXACT),
    "nf4": ("bitsandbytes", {}, IN_16_BITS),
    "fp4-nested": ("bitsandbytes", {"kind": "fp4", "nested": True}, IN_16_BITS),
    "int8": ("bitsandbytes", {"bits": 8}, EXACT),
    "w4a16": ("compressed-tensors", {}, EXACT),
    "w4a16-asymmetric": ("compressed-tensors", {"scheme": "W4A16_ASYM"}, EXACT),
    "w8a8": ("compressed-tensors", {"scheme": "W8A8"}, EXACT),
    "fp8-rows": ("compressed-tensors", {"scheme": "FP8_DYNAMIC"}, EXACT),
    "fp8": ("fp8", {}, EXACT),
}
ONE_OF_EACH = ["gptq", "awq", "aqlm-1x12", "nf4", "int8", "w4a16", "fp8"]
MIXTURE = {"num_local_experts": 4, "num_experts_per_tok": 4}  # so rounding cannot switch experts
ARCHITECTURES = {
    "mixtral": MIXTURE,
    "qwen3_moe": MIXTURE | {"moe_intermediate_size": 64},
    "qwen2": {"tie_word_embeddings": True},
    "phi3": {},
    "phimoe": {"num_local_experts": 4},
    "qwen3_next": {"num_hidden_layers": 4, "head_dim": 32, "moe_intermediate_size": 64}
    | {"num_experts": 4, "num_experts_per_tok": 4},
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A fresh copy of a tiny model in one of FORMATS, or unquantised."""
    store = tmp_path_factory.mktemp("formats")

    def make(name=None, kind="llama"):
        if not (folder := store / kind).is_dir():
            tiny_model(folder, kind, **ARCHITECTURES.get(kind, {}))
        if name and not (folder := store / f"{kind}-{name}").is_dir():
            quantised(store / kind, folder, FORMATS[name][0], **FORMATS[name][1])
        return shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "model")

    return make


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_logits_of_its_weights(name, made):
    folder = made(name)
    assert error_of(logits(folder), plain_copy(folder)) < FORMATS[name][2]


@pytest.mark.parametrize("name", ["gptq", "int8", "fp8"])
def test_the_comparison_can_tell_rounded_weights_from_the_originals(name, made):
    assert error_of(logits(made(name)), made()) > 2 * FORMATS[name][2]


@pytest.mark.parametrize("name", [None, *ONE_OF_EACH])
def test_mixtral_runs_in_each_format(name, made):
    folder = made(name, "mixtral")
    assert error_of(logits(folder), plain_copy(folder)) < (FORMATS[name][2] if name else EXACT)


def test_each_token_goes_to_its_own_experts_by_a_packed_router(made):
    folder = made("int8", "mixtral")
    edit_json(folder / "config.json", num_experts_per_tok=2)
    stem = "model.layers.0.block_sparse_moe.gate"
    parts, _ = packers.bitsandbytes(read_tensors(folder)[f"{stem}.weight"], bits=8)
    rewrite(folder, {f"{stem}.{part}": values for part, values in parts.items()})
    assert error_of(logits(folder), plain_copy(folder)) < EXACT


@pytest.mark.parametrize("kind", ["qwen3_moe", "qwen3_next", "phimoe", "qwen2", "phi3"])
def test_other_experts_biases_ties_and_fused_projections_run_packed(kind, made):
    folder = made("int8", kind)
    assert error_of(logits(folder), plain_copy(folder)) < EXACT


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["gptq", "gptq-8", "aqlm-1x12", "nf4", "int8", "w4a16"])
def test_each_format_computes_in_16_bits(name, dtype, made):
    folder = made(name)
    assert error_of(logits(folder, dtype=dtype), plain_copy(folder)) < 0.08


def test_aqlm_is_right_with_several_threads(made):
    folder = made("aqlm")
    try:
        rows = logits(folder, threads=2)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert error_of(rows, plain_copy(folder)) < EXACT


@pytest.mark.parametrize(("width", "name"), [("4bit", "nf4"), ("8bit", "int8")])
@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_quantising_at_load_equals_a_checkpoint_made_beforehand(kind, width, name, made):
    rows = logits(made(None, kind), quantise=width)
    np.testing.assert_allclose(rows, logits(made(name, kind)), atol=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "mamba"])
def test_transposed_and_recurrent_layers_are_quantised_at_load(kind, made):
    folder = made(None, kind)
    assert 1e-4 < error_of(logits(folder, quantise="8bit"), folder) < 0.05


@pytest.mark.parametrize("kind", ["gpt_oss", "granitemoe"])
def test_experts_that_cannot_be_quantised_are_not_left_as_they_are(kind, tmp_path):
    folder = tiny_model(tmp_path, kind, head_dim=32, **MIXTURE)
    with pytest.raises(LoadstoneError, match="cannot be quantised"):
        logits(folder, quantise="4bit")


def forget_the_config(folder):
    edit_json(folder / "config.json", quantization_config=None)


def side_file_only(folder):
    settings = {"bits": 4, "group_size": 32, "desc_act": False, "is_marlin_format": False}
    (folder / "quantize_config.json").write_text(json.dumps(settings), encoding="utf-16")
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-32g.safetensors")
    forget_the_config(folder)


def pickled(folder):
    torch.save(read_tensors(folder), folder / "llama-4bit-32g.pt")
    (folder / "model.safetensors").unlink()
    forget_the_config(folder)


def each_matrix(folder, part, change):
    tensors = read_tensors(folder)
    stems = [name.removesuffix("qweight") for name in tensors if name.endswith("qweight")]
    rewrite(
        folder,
        {stem + part: change(tensors[f"{stem}g_idx"], tensors[f"{stem}scales"]) for stem in stems},
    )


OLD_LAYOUTS = {
    "a side file": side_file_only,
    "no config": forget_the_config,
    "a pickle": pickled,
    "no g_idx": lambda folder: each_matrix(folder, "g_idx", lambda *_: None),
    "a blank g_idx": lambda folder: each_matrix(folder, "g_idx", lambda groups, _: 0 * groups),
    "zero biases": lambda folder: each_matrix(folder, "bias", lambda _, scales: 0 * scales[0]),
}


@pytest.mark.parametrize("layout", OLD_LAYOUTS)
def test_old_gptq_layouts_give_the_same_logits(layout, made):
    folder = made("gptq-asymmetric-v1")
    expected = logits(folder)
    OLD_LAYOUTS[layout](folder)
    np.testing.assert_array_equal(logits(folder), expected)


@pytest.mark.parametrize("name", ["gptq-act-order", "gptq-3", "gptq-8", "awq", "aqlm-1x12", "int8"])
def test_the_tensors_alone_tell_the_format(name, made):
    folder = made(name)
    expected = logits(folder)
    forget_the_config(folder)
    np.testing.assert_array_equal(logits(folder), expected)


def test_the_earliest_gptq_files_with_float_zero_points_run(made):
    folder = made("gptq-no-groups")
    expected, tensors = logits(folder), read_tensors(folder)
    for stem in [name.removesuffix("qzeros") for name in tensors if name.endswith("qzeros")]:
        scales = tensors[f"{stem}scales"].float().T
        zeros = ((tensors[f"{stem}qzeros"].T >> torch.arange(0, 32, 4)) & 15).reshape(-1, 1) + 1
        changes = {"scales": scales, "zeros": zeros * scales, "qzeros": None, "g_idx": None}
        rewrite(folder, {stem + part: values for part, values in changes.items()})
    pickled(folder)
    np.testing.assert_array_equal(logits(folder), expected)


def test_awq_scales_in_an_activation_are_applied(tmp_path):
    source = tiny_model(tmp_path / "neox", "gpt_neox")
    scales, stem = torch.linspace(0.5, 2, 96), "gpt_neox.layers.0.mlp."
    scaled = read_tensors(source)[f"{stem}dense_4h_to_h.weight"] * scales
    rewrite(source, {f"{stem}dense_4h_to_h.weight": scaled})
    folder = quantised(source, tmp_path / "awq", "awq", group_size=16)
    plain = plain_copy(folder)
    rewrite(
        plain,
        {
            f"{stem}dense_4h_to_h.weight": read_tensors(plain)[f"{stem}dense_4h_to_h.weight"]
            / scales
        },
    )
    rewrite(folder, {f"{stem}act.scales": scales})
    assert error_of(logits(folder), plain) < EXACT


def test_compressed_tensors_in_act_order_run(made):
    folder, stem = made("w4a16-asymmetric"), "model.layers.0.mlp.up_proj."
    rewrite(folder, {f"{stem}weight_g_idx": torch.arange(128, dtype=torch.int32) % 4})
    assert error_of(logits(folder), plain_copy(folder)) < EXACT


@pytest.mark.parametrize("dim", [None, 1], ids=["a scale a matrix", "a scale a row"])
def test_fp8_without_blocks_runs(dim, made):
    folder, stem = made(), "model.layers.0.mlp.up_proj."
    weight = read_tensors(folder)[f"{stem}weight"]
    scale = weight.abs().amax(dim, keepdim=bool(dim)) / 448
    codes = (weight / scale).to(torch.float8_e4m3fn)
    rewrite(folder, {f"{stem}weight": codes, f"{stem}weight_scale": scale})
    rows = logits(folder)
    rewrite(folder, {f"{stem}weight": codes.float() * scale, f"{stem}weight_scale": None})
    assert error_of(rows, folder) < EXACT


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "llama") for name in (*ONE_OF_EACH, "gptq-act-order", "fp4-nested", "fp8-rows")),
        *((name, "mixtral") for name in (None, "awq", "fp8")),
    ],
)
def test_each_missing_or_misshapen_tensor_is_refused_by_name(name, kind, made):
    folder = made(name, kind)
    whole = read_tensors(folder)
    stem = "0.self_attn.o_proj." if kind == "llama" else "0.block_sparse_moe.experts.3.w3."
    names = [each for each in whole if stem in each and not each.endswith("weight_format")]
    assert names
    for tensor in [*names, "model.norm.weight"]:
        doubled = torch.cat([whole[tensor]] * 2)
        can_go = (name, tensor.rpartition(".")[2]) == ("gptq", "g_idx")
        for damaged in [doubled] if can_go else [doubled, None]:
            rewrite(folder, whole | {tensor: damaged})
            with pytest.raises(LoadstoneError, match=re.escape(f"{tensor}. ")) as refusal:
                logits(folder)
            assert refusal.value.code == "model_damaged"


def test_groups_that_make_no_sense_are_refused(made):
    folder, name = made("gptq"), "model.layers.1.mlp.up_proj.g_idx"
    rewrite(folder, {name: read_tensors(folder)[name] + 1})
    with pytest.raises(LoadstoneError, match=f"wrong values for {name}"):
        logits(folder)


@pytest.mark.parametrize(
    ("name", "change"),
    [("gptq", {"rotation": "hadamard"}), ("w4a16", {"transform_config": {"config_groups": {}}})],
)
def test_a_setting_that_changes_the_arithmetic_is_not_ignored(name, change, made):
    path = made(name) / "config.json"
    edit_json(
        path, quantization_config=json.loads(path.read_text())["quantization_config"] | change
    )
    with pytest.raises(LoadstoneError, match="rotat") as refusal:
        logits(path.parent)
    assert refusal.value.code == "model_unsupported"

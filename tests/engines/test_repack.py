import hashlib
import shutil
import subprocess
import sys
import tracemalloc

import gguf
import pytest
import safetensors.torch
import torch
import transformers

from loaders.protocol import Repack
from loaders.repack import encoding
from loaders.repack.convert import repack
from modules.paths import ROOT
from tests.support.engines import open_engine, repacked
from tests.support.repacks import (
    assert_refused,
    assert_same_tokens,
    both_logits,
    edited_tensors,
    kinds_in,
    logits_error,
    reference_model,
)
from tests.support.scripted import Bench
from tests.support.tiny import TEXTS, edit_json, tiny_model


@pytest.fixture(scope="module")
def small_engine(small_model, tmp_path_factory):
    return open_engine("llama.cpp", repacked(small_model, tmp_path_factory.mktemp("repack")))


def test_a_real_models_logits_agree_with_transformers(small_model, small_engine):
    ours, theirs = both_logits(
        reference_model(small_model), small_engine, small_engine.encode(" ".join(TEXTS))
    )
    log_ours, log_theirs = (torch.tensor(rows).log_softmax(-1) for rows in (ours, theirs))
    divergence = (log_theirs.exp() * (log_theirs - log_ours)).sum(-1)
    assert divergence.mean() < 1e-3
    assert (ours.argmax(-1) == theirs.argmax(-1)).mean() > 0.95


def test_a_real_models_token_ids_agree_with_transformers(small_model, small_engine):
    assert_same_tokens(small_model, small_engine)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    theirs = transformers.AutoTokenizer.from_pretrained(small_model)
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    reply = Bench(small_engine).ask(messages[0]["content"], max_tokens=12)
    assert reply.end.prompt_tokens == len(expected)
    assert "Paris" in reply.text


def test_the_weights_are_the_same_bits_and_the_folder_is_untouched(tmp_path):
    folder = tiny_model(tmp_path / "tiny", dtype=torch.bfloat16)

    def contents():
        return {file: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir()}

    before = contents()
    written = {
        tensor.name: tensor for tensor in gguf.GGUFReader(repacked(folder, tmp_path)).tensors
    }
    source = safetensors.torch.load_file(folder / "model.safetensors")
    bits = source["model.layers.1.mlp.up_proj.weight"].view(torch.uint8).numpy()
    assert written["blk.1.ffn_up.weight"].data.tobytes() == bits.tobytes()
    assert contents() == before


def test_repacking_imports_no_torch(tiny_llama, tmp_path):
    code = (
        "import sys; from loaders.repack.convert import Repack, repack;"
        "repack(Repack(*sys.argv[1:]), print);"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tiny_llama, tmp_path / "a"], check=True, cwd=ROOT)
    assert (tmp_path / "a").read_bytes().startswith(b"GGUF")


def test_slabs_make_the_same_file_and_each_is_reported(tiny_llama, tmp_path, monkeypatch):
    whole = repacked(tiny_llama, tmp_path, quantise="4bit").read_bytes()
    monkeypatch.setattr(encoding, "SLAB", 1)
    shares, target = [], tmp_path / "slabs.gguf"
    repack(Repack(str(tiny_llama), str(target), False, "4bit"), lambda _, s: shares.append(s))
    assert target.read_bytes() == whole
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)
    assert len(shares) > 2 * len(gguf.GGUFReader(target).tensors)


@pytest.mark.parametrize(
    ("quantise", "kind", "error"), [("8bit", "Q8_0", 0.05), ("4bit", "Q4_0", 0.4)]
)
def test_an_unquantised_model_is_rounded_when_asked(quantise, kind, error, tmp_path):
    folder = tiny_model(tmp_path / "tiny")
    path = repacked(folder, tmp_path, exact=False, quantise=quantise)
    assert kinds_in(path) == {"layers": {kind}, "tables": {"Q8_0"}}
    assert 0.001 < logits_error(folder, path) < error
    assert kinds_in(repacked(folder, tmp_path, exact=False)) == {
        "layers": {"F32"},
        "tables": {"F32"},
    }


@pytest.mark.parametrize("quantise", [None, "4bit"])
def test_a_large_tensor_is_never_in_memory_whole(quantise, tmp_path, monkeypatch):
    folder = tiny_model(tmp_path / "tiny", intermediate_size=2**15, num_hidden_layers=1)
    monkeypatch.setattr(encoding, "SLAB", 2**16)
    tracemalloc.start()
    try:
        repacked(folder, tmp_path, exact=False, quantise=quantise)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 128 * 2**15 * 4


def test_rows_that_are_not_whole_blocks_stay_as_they_are(tmp_path):
    folder = tiny_model(tmp_path / "tiny", intermediate_size=72)
    path = repacked(folder, tmp_path, exact=False, quantise="8bit")
    assert kinds_in(path)["layers"] == {"Q8_0", "F32"}
    assert logits_error(folder, path) < 0.05


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        ({"num_hidden_layers": 1}, "repack_refused", "unknown tensor model.layers.1"),
        ({"num_hidden_layers": 3}, "model_damaged", "lacks the tensor model.layers.2"),
        ({"intermediate_size": 64}, "model_damaged", "wrong shape for model.layers.0.mlp.gate"),
        ({"attention_bias": True}, "model_damaged", r"lacks the tensor .*q_proj\.bias"),
        ({"quantization_config": {"quant_method": "fp8"}}, "repack_refused", "fp8 quantisation"),
    ],
)
def test_tensors_that_contradict_the_config_are_named(change, code, cause, tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "tiny")
    edit_json(folder / "config.json", **change)
    assert_refused(folder, cause, code)


def test_names_without_their_prefix_are_left_to_a_native_loader(tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "tiny")
    with edited_tensors(folder) as tensors:
        tensors["norm.weight"] = tensors.pop("model.norm.weight")
    assert_refused(folder, "unknown tensor norm.weight")


def test_two_versions_in_one_folder_are_not_mixed(tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "tiny")
    shutil.copy(folder / "model.safetensors", folder / "a.safetensors")
    (folder / "model.safetensors").rename(folder / "b.safetensors")
    assert_refused(folder, "a.safetensors and b.safetensors")

"""Compares a repack with the folder that it was made from."""

import contextlib
import re
import shutil

import gguf
import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

from loaders.errors import LoadstoneError
from loaders.runtime.engine import Run
from tests.support.engines import open_engine, repacked
from tests.support.tiny import TEXTS

ROUNDING = 0.005  # half a step of 8 bits, and the rounding of the scale
TOKENS = list(range(10, 130))
AWKWARD = [
    *TEXTS,
    "cafe\u0301 and A\u030angstro\u0308m, </s>\u0338 \u1100\u1161",
    "<|im_end|> \n\t after<|im_start|>\n\nmore <|im_end|>  <|im_end|>",
    "camelCase HTTPServer don't DON'T a/b//\n/c 1,000,000.5",
    "\u2581marked\u00a0\u200b\x7f     five\n\n\n",
    " ",
    "",
]


def reference_model(folder):
    """Only the eager attention caps Gemma 2's scores."""
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def both_logits(model, engine, tokens):
    with torch.inference_mode():
        expected = model(torch.tensor([tokens])).logits[0].numpy()
    engine.rewind(0, 0)
    return engine.forward([Run(0, tokens, len(tokens))])[0], expected


def relative_error(ours, theirs):
    return np.abs(ours - theirs).mean() / theirs.std()


def logits_error(folder, path, tokens=TOKENS, **options):
    engine = open_engine("llama.cpp", path, **options)
    return relative_error(*both_logits(reference_model(folder), engine, tokens))


def assert_same_tokens(folder, engine, texts=AWKWARD):
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text in texts:
        for controls in (True, False):
            theirs.encode_special_tokens = not controls
            expected = theirs.encode(text, add_special_tokens=False).ids
            assert engine.encode(text, controls=controls) == expected, (text, controls)


def assert_refused(folder, cause, code="repack_refused", **options):
    with pytest.raises(LoadstoneError, match=cause) as caught:
        repacked(folder, folder.parent, **options)
    assert caught.value.code == code
    assert not (folder.parent / f"{folder.name}.gguf").exists()


def kinds_in(path):
    kinds = {"layers": set(), "tables": set()}
    for tensor in gguf.GGUFReader(path).tensors:
        if len(tensor.shape) > 1 and "gate_inp" not in tensor.name:
            role = "layers" if tensor.name.startswith("blk.") else "tables"
            kinds[role].add(tensor.tensor_type.name)
    return kinds


def decoded(path, names):
    """The matrices that a checkpoint has under `names`, as the gguf library reads them back."""
    reader = gguf.GGUFReader(path)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    architecture = reader.fields["general.architecture"].contents()
    (known,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    mapping = gguf.TensorNameMap(known, reader.fields[f"{architecture}.block_count"].contents())
    head = reader.fields[f"{architecture}.attention.key_length"].contents()
    found = {}
    for name in names:
        expert = re.search(r"(?<=experts)\.(\d+)", name)
        stacked = name.replace("block_sparse_moe", "feed_forward").removeprefix("model.")
        stacked = stacked if ".w" in name.removesuffix(".weight") else name
        key = re.sub(r"(?<=experts)\.\d+", "", stacked)
        tensor = tensors[mapping.get_name(key, try_suffixes=[".weight"])]
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        if architecture == "llama" and re.search(r"[qk]_proj", name):
            values = values.reshape(-1, head // 2, 2, values.shape[1]).swapaxes(1, 2)
            values = values.reshape(-1, values.shape[-1])
        found[name] = values[int(expert[1])] if expert else values
    return found


def assert_weights(path, expected, error=0.0):
    """`error` is the most that a weight may be off, as a share of its matrix's largest."""
    assert expected
    for name, ours in decoded(path, expected).items():
        theirs = np.asarray(expected[name])
        assert ours.shape == theirs.shape, name
        assert np.abs(ours - theirs).max() <= error * np.abs(theirs).max(), name


def with_weights(source, target, weights):
    """A plain copy of `source`, in which Transformers can run a quantised model's weights."""
    shutil.copytree(source, target)
    with edited_tensors(target) as tensors:
        tensors |= {name: torch.as_tensor(values) for name, values in weights.items()}
    return target


@contextlib.contextmanager
def edited_tensors(folder):
    (file,) = folder.glob("*.safetensors")
    tensors = safetensors.torch.load(file.read_bytes())
    yield tensors
    contiguous = {name: values.contiguous().clone() for name, values in tensors.items()}
    safetensors.torch.save_file(contiguous, file, {"format": "pt"})

"""Compares a repack with the folder that it was made from."""

import contextlib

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


@contextlib.contextmanager
def edited_tensors(folder):
    (file,) = folder.glob("*.safetensors")
    tensors = safetensors.torch.load(file.read_bytes())
    yield tensors
    contiguous = {name: values.contiguous().clone() for name, values in tensors.items()}
    safetensors.torch.save_file(contiguous, file, {"format": "pt"})

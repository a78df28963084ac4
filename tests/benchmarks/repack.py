"""Measures a repack's peak memory on synthetic models of about 3B parameters. Linux only.

Each is repacked by a fresh process, whose peak resident size is an upper bound on its private
memory. The files take up to 13 GiB in the temporary folder, and are deleted.
"""

import argparse
import itertools
import json
import math
import re
import string
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from loaders.memory import MIB
from loaders.repack.stored import STORAGE
from modules.paths import ROOT
from tests.support.models import llama_config

WIDTH, INNER, KEYS, VOCABULARY, GROUP, EXPERTS = 3072, 8192, 1024, 256_000, 128, 8
DENSE = llama_config(WIDTH, 24, 24, 8, INNER, VOCABULARY, 8192, tie_word_embeddings=True)
MIXTURE = DENSE | {"model_type": "mixtral", "num_hidden_layers": 4, "num_local_experts": EXPERTS}
WORKER = """
import sys
from loaders.repack.convert import Repack, repack
repack(Repack(*sys.argv[1:3], *{options}), lambda *_: None)
print(open("/proc/self/status").read())
"""
random = np.random.default_rng(0)


def bfloat16(*shape):
    pattern = random.normal(0, 0.02, 2**16).astype(np.float32).view(np.uint32) >> 16
    return "BF16", shape, pattern


def plain(outputs, inputs):
    return {"weight": bfloat16(outputs, inputs)}


def awq(outputs, inputs):
    noise = random.integers(-(2**31), 2**31, 2**16)
    return {
        "qweight": ("I32", (inputs, outputs // 8), noise),
        "qzeros": ("I32", (inputs // GROUP, outputs // 8), noise),
        "scales": ("F16", (inputs // GROUP, outputs), np.array([0.01])),
    }


def gptq(outputs, inputs, order=np.arange):
    parts = awq(outputs, inputs)
    return parts | {
        "qweight": ("I32", (inputs // 8, outputs), parts["qweight"][2]),
        "qzeros": (*parts["qzeros"][:2], np.array([0x77777777])),
        "g_idx": ("I32", (inputs,), order(inputs) // GROUP),
    }


# The config, the format of its layers, and `Repack.exact` and `Repack.quantise`.
CASES = {
    "bfloat16": (DENSE, plain, (True,)),
    "bfloat16 to 4 bits": (DENSE, plain, (False, "4bit")),
    "bfloat16, stacked experts": (MIXTURE, plain, (True,)),
    "GPTQ": (DENSE, gptq, (True,)),
    "GPTQ, act-order": (DENSE, lambda *shape: gptq(*shape, random.permutation), (False,)),
    "AWQ": (DENSE, awq, (True,)),
}


def tensors_of(config, format):
    """By name: the type, the shape, and values that are repeated to fill it."""
    rows = {"q": WIDTH, "k": KEYS, "v": KEYS, "o": WIDTH}
    layer = {f"self_attn.{each}_proj": format(size, WIDTH) for each, size in rows.items()}
    for norm in ("input_layernorm", "post_attention_layernorm"):
        layer[norm] = {"weight": bfloat16(WIDTH)}
    if config is MIXTURE:
        layer["mlp.gate"] = plain(EXPERTS, WIDTH)
        layer["mlp.experts"] = {
            "gate_up_proj": bfloat16(EXPERTS, 2 * INNER, WIDTH),
            "down_proj": bfloat16(EXPERTS, WIDTH, INNER),
        }
    else:
        layer["mlp.gate_proj"] = layer["mlp.up_proj"] = format(INNER, WIDTH)
        layer["mlp.down_proj"] = format(WIDTH, INNER)
    return {
        "model.embed_tokens.weight": bfloat16(VOCABULARY, WIDTH),
        "model.norm.weight": bfloat16(WIDTH),
        **{
            f"model.layers.{number}.{module}.{part}": tensor
            for number in range(config["num_hidden_layers"])
            for module, parts in layer.items()
            for part, tensor in parts.items()
        },
    }


def write_weights(path, tensors):
    """Returns the size of the largest."""
    table, sizes = {}, []
    for name, (dtype, shape, _) in tensors.items():
        sizes.append(math.prod(shape) * np.dtype(STORAGE[dtype]).itemsize)
        offsets = [sum(sizes[:-1]), sum(sizes)]
        table[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    header = json.dumps(table).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for (dtype, _, pattern), size in zip(tensors.values(), sizes, strict=True):
            chunk = np.resize(pattern.astype(STORAGE[dtype]), 2**18).tobytes()
            file.writelines(chunk[: size - start] for start in range(0, size, len(chunk)))
    return max(sizes)


def write_tokenizer(path):
    """As large as Gemma's, since its description is in memory too."""
    lengths = (itertools.product(string.ascii_lowercase, repeat=n) for n in range(1, 5))
    words = ["</s>", *map("".join, itertools.chain(*lengths))][:VOCABULARY]
    merges = [[word[:cut], word[cut:]] for word in words[1:] for cut in range(1, len(word))]
    description = {
        "model": {"vocab": dict(zip(words, itertools.count())), "merges": merges},
        "added_tokens": [{"id": 0, "content": "</s>", "special": True}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    }
    path.write_text(json.dumps(description))


def measure(config, format, options):
    """In MiB: the folder, the repack, the largest tensor, the limit and the peak."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, target = Path(scratch), Path(scratch, "repack.gguf")
        (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": 0}))
        write_tokenizer(folder / "tokenizer.json")
        largest = write_weights(source := folder / "model.safetensors", tensors_of(config, format))
        command = [sys.executable, "-c", WORKER.format(options=options), folder, target]
        status = subprocess.check_output(command, cwd=ROOT, text=True)
        peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        sizes = source.stat().st_size, target.stat().st_size, largest, 2**30 + 2 * largest, peak
        return [size // MIB for size in sizes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    print("| Weights | Folder, MiB | Repack, MiB | Largest tensor, MiB | Limit, MiB | Peak, MiB |")
    print("|---" * 6 + "|")
    for name in parser.parse_args().cases:
        *_, limit, peak = sizes = measure(*CASES[name])
        print(f"| {name} | {' | '.join(f'{size:,}' for size in sizes)} |", flush=True)
        assert peak < limit


if __name__ == "__main__":
    main()

"""The files of a model, a library of them, a machine and a lock."""

import json
from functools import partial

import gguf
import numpy as np
import torch

from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.registry import find_loaders
from loaders.repack.pickles import read_pickle
from loaders.repack.sentencepiece import describe_sentencepiece
from loaders.repack.tokenizer import write_tokenizer
from modules.library import gguf_header
from modules.library.catalog import Library
from modules.library.inspection import inspect_model
from modules.pinning.lockfile import read_lock
from modules.planning.machine_file import describe_machine, read_machine
from modules.planning.planner import rank_plans
from tests.support.model_files import LOCK, TOKENIZER_FILES, sentencepiece_model, write_folder
from tests.support.models import LLAMA_8B, machine, safetensors_bytes, write_gguf


def names(count):
    return [f"model.layers.{n // 10}.mlp.experts.{n % 10}.up_proj.weight" for n in range(count)]


def tokens_of_a_gguf(size, folder):
    path = write_gguf(folder / "m.gguf", tokens=[f"token{n}" for n in range(size)])

    def read():
        gguf_header._walked.clear()
        inspect_model("m", path)

    return read


def tensors_of_a_gguf(size, folder):
    tensors = dict.fromkeys(names(size), np.ones(8, np.float32))
    return partial(inspect_model, "m", write_gguf(folder / "m.gguf", tensors=tensors))


def sharded(size, folder):
    places = {name: f"part{n // 100}.safetensors" for n, name in enumerate(names(size))}
    files = {"config.json": LLAMA_8B, "model.safetensors.index.json": {"weight_map": places}}
    for file in set(places.values()):
        files[file] = safetensors_bytes({k: ("F16", 2) for k, v in places.items() if v == file})
    return partial(inspect_model, "m", write_folder(folder / "m", files))


def pickled(size, folder):
    torch.save({name: torch.ones(2) for name in names(size)}, folder / "m.pt")
    return partial(read_pickle, folder / "m.pt")


def layers(size, folder):
    config, specs = LLAMA_8B | {"num_hidden_layers": size}, find_loaders()
    model = write_folder(folder / "m", {"config.json": config})

    def plan():
        facts = inspect_model("m", model, weights_needed=False).facts
        rank_plans(facts, machine("RTX 3070", "GTX 1660"), {}, specs)

    return plan


def with_tokenizer(size, folder):
    merges = [[f"{n:x}", "z"] for n in range(size // 2)]
    texts = ["a", "</s>", "z", *(t for left, _ in merges for t in (left, f"{left}z") if t != "a")]
    model = {"type": "BPE", "vocab": {t: n for n, t in enumerate(texts)}, "merges": merges}
    described = TOKENIZER_FILES["tokenizer.json"] | {"model": model}
    return write_folder(folder / "m", TOKENIZER_FILES | {"tokenizer.json": described})


def repacked_tokenizer(size, folder):
    model = with_tokenizer(size, folder)
    return lambda: write_tokenizer(gguf.GGUFWriter(None, "llama"), model, size + 8)


def sentencepiece(size, folder):
    content = sentencepiece_model({b"token%d" % n: 1 for n in range(size)})
    return partial(describe_sentencepiece, write_folder(folder / "m", {"tokenizer.model": content}))


def library(size, folder):
    for number in range(size):
        write_gguf(folder / f"{number}.gguf")
    return Library([folder]).scan


def gpus(size, folder):
    (path := folder / "m.json").write_text(json.dumps(describe_machine(machine(*["MI50"] * size))))
    return partial(read_machine, path)


def packages(size, folder):
    loader = LOCK["loader"] | {"packages": {f"package{n}": "1.0" for n in range(size)}}
    (path := folder / "a.lock").write_text(json.dumps(LOCK | {"loader": loader}))
    return partial(read_lock, path)


CASES = {
    "Tokens in a GGUF header": (50_000, tokens_of_a_gguf),
    "Tensors in a GGUF header": (500, tensors_of_a_gguf),
    "Tensors in safetensors shards": (500, sharded),
    "Tensors in a pickle": (300, pickled),
    "Layers in a config, planned for": (32, layers),
    "Tokens in tokenizer.json": (30_000, lambda *each: partial(Tokenizer, with_tokenizer(*each))),
    "Tokens in tokenizer.json, repacked": (30_000, repacked_tokenizer),
    "Tokens in tokenizer.model": (30_000, sentencepiece),
    "Models in the library": (50, library),
    "GPUs in a machine file": (4, gpus),
    "Packages in a lock": (100, packages),
}

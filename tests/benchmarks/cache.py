"""Compares the quantised caches with the 16-bit one: the bytes that they hold, and perplexity."""

import argparse
import contextlib
import io
import math
import tempfile
from pathlib import Path

import llama_cpp
import torch

from loaders.runtime.engine import Run
from tests.support.engines import open_engine, repacked
from tests.support.product import SMALL, real_model

CHUNK = 128


def cache_bytes(engine):
    """What slot 0 really holds, as the library itself has it."""
    if hasattr(engine, "_context"):
        return llama_cpp.llama_state_seq_get_size(engine._context, 0)
    tensors = (t for layer in engine._caches[0].layers for t in (layer.keys, layer.values))
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors)


def perplexity(engine, tokens, window):
    """Each window is read in chunks from an empty cache, and all of it is scored."""
    loss = count = 0
    for start in range(0, len(tokens) - window, window):
        engine.rewind(0, 0)
        for at in range(start, start + window, CHUNK):
            (rows,) = engine.forward([Run(0, tokens[at : at + CHUNK], CHUNK)])
            following = torch.tensor(tokens[at + 1 : at + CHUNK + 1])
            loss += torch.nn.functional.cross_entropy(torch.from_numpy(rows), following).item()
            count += 1
    return math.exp(loss / count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="A plain text file, such as WikiText-2's test set.")
    parser.add_argument("--model", default=SMALL.replace("135", "360"))
    parser.add_argument("--window", type=int, default=1024)
    parser.add_argument("--windows", type=int, default=4)
    flags = parser.parse_args()
    folder, length = real_model(flags.model), flags.window * flags.windows
    text = flags.text.read_text(encoding="utf-8")[: 10 * length]
    print("| Loader | Cache | Bytes, of f16 | Perplexity | Change |\n|---|---|---|---|---|")
    # llama.cpp's log would bury the table.
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        paths = {"llama.cpp": repacked(folder, Path(scratch)), "transformers": folder}
        for loader, path in paths.items():
            results = {}
            for kind in ("f16", "q8", "q4"):
                engine = open_engine(loader, path, flags.window, cache_type=kind)
                score = perplexity(engine, engine.encode(text)[: length + 1], flags.window)
                results[kind] = size, _ = cache_bytes(engine), score
                share, change = size / results["f16"][0], score / results["f16"][1] - 1
                print(
                    f"| {loader} | {kind} | {share:.1%} | {score:.3f} | {change:+.2%} |", flush=True
                )


if __name__ == "__main__":
    main()

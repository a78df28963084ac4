"""Holds a loader in another environment to what Transformers makes of the same weights."""

import shutil

import numpy as np
import safetensors.torch
import torch
import transformers

from loaders.protocol import Load
from loaders.runtime.engine import Run
from tests.support.engines import open_engine, shelf_of

EXACT = 1e-4  # an `error_of` that is only the order of sums
TOKENS = [7 * n * n % 251 + 3 for n in range(48)]


class Reloader:
    """Opens every model in one process, since starting a library takes far longer than loading."""

    def __init__(self, loader, **load):
        self._loader, self._load, self._engine = loader, load, None

    def logits(self, folder, **settings):
        """They come in two chunks with a rewind between, so the cache has a part in them."""
        if self._engine is None:
            self._engine = open_engine(self._loader, folder, settings=settings, **self._load)
        else:
            module = shelf_of(self._loader).engine.module
            self._engine.open(Load(module, str(folder), 512, 1, settings=settings, **self._load))
        (start,) = self._engine.forward([Run(0, [*TOKENS[:30], 5, 6], 32)])
        kept = self._engine.rewind(0, 30)
        (rest,) = self._engine.forward([Run(0, TOKENS[kept:-1], 17)])
        (last,) = self._engine.forward([Run(0, TOKENS[-1:], 1)])
        return np.concatenate([start[:30], rest, last])


def expected_logits(source, weights, scratch):
    """Of the model in `source`, with `weights` in place of its own."""
    replaced = {name: torch.as_tensor(values).contiguous() for name, values in weights.items()}
    folder = edited(source, scratch / "expected", lambda tensors: tensors.update(replaced))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        return model(torch.tensor([TOKENS])).logits[0].numpy()


def error_of(logits, expected):
    return np.abs(logits - expected).mean() / expected.std()


def edited(source, target, change=lambda _: None, name=None):
    """A copy of a model, whose one file of weights `change` has altered in place."""
    shutil.copytree(source, target)
    (file,) = (f for f in target.iterdir() if f.suffix in (".safetensors", ".pt", ".bin"))
    is_safe = file.suffix == ".safetensors"
    tensors = safetensors.torch.load(file.read_bytes()) if is_safe else torch.load(file)
    change(tensors)
    file.unlink()
    file = file.with_name(name or file.name)
    (safetensors.torch.save_file if file.suffix == ".safetensors" else torch.save)(tensors, file)
    return target


class Trap:
    """Unpickled without care, it creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")

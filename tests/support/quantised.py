"""Quantised copies of a model folder, tiny or real, written by each format's own packer.

They work on the files' tensors, so experts and fused projections keep their names on disk.
Weights are rounded to the nearest code, with no calibration. `packers.py` has the options.
"""

import json
import re
import shutil

from loaders.model_folder import read_json, weight_files
from modules.locks import locked
from tests.support import packers
from tests.support.product import MODELS, real_model

PACKERS = {
    "gptq": packers.gptq,
    "awq": packers.awq,
    "aqlm": packers.aqlm,
    "bitsandbytes": packers.bitsandbytes,
    "compressed-tensors": packers.compressed_tensors,
    "fp8": packers.fp8,
}
# 6 bits. Without calibration, the usual 2 bits leave a real model babbling.
SENSIBLE_AQLM = {"codebooks": 3, "code_bits": 8, "group_size": 4}
_PROJECTION = re.compile(r".*\.layers\.\d+\..*(_proj|\.w[123]|\.fc[12]|\.dense\w*|_value)\.weight")


def quantised(source, target, format, **options):
    """Quantises the layers' projections. Tables, norms, biases and routers stay as they are."""
    import safetensors.torch
    import torch

    torch.manual_seed(0)
    tensors, untouched = {}, []
    for name, values in read_tensors(source).items():
        stem = name.removesuffix(".weight")
        if _PROJECTION.fullmatch(name):
            parts, settings = PACKERS[format](values, **options)
            tensors |= {f"{stem}.{part}": data.contiguous() for part, data in parts.items()}
        else:
            tensors[name] = values
            untouched += [stem] * (values.ndim == 2 and "embed" not in name)
    if key := packers.SKIP_LISTS.get(format):
        ending = ".weight" if format == "aqlm" else ""
        settings[key] = sorted({stem + ending for stem in (*untouched, "lm_head")})
    target.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        if path.suffix in (".json", ".txt", ".model", ".jinja") and ".index" not in path.name:
            shutil.copyfile(path, target / path.name)
    config = read_json(source / "config.json") | {"quantization_config": settings}
    (target / "config.json").write_text(json.dumps(config, indent=2))
    safetensors.torch.save_file(tensors, target / "model.safetensors", {"format": "pt"})
    return target


def cached(repo, format, **options):
    """A real model's quantised copy, made once and kept outside git."""
    words = [repo.rpartition("/")[2], format, *(f"{k}={v}" for k, v in sorted(options.items()))]
    folder = MODELS / "quantised" / "-".join(words)
    with locked(folder.with_name(f"{folder.name}.lock"), lambda: None):
        if not folder.is_dir():
            unfinished = folder.with_name(f"{folder.name}.part")
            quantised(real_model(repo), unfinished, format, **options).rename(folder)
    return folder


def dequantised(folder):
    """Each quantised matrix as its library decodes it: float32, (outputs, inputs), `*.weight`.

    For GPTQ, AWQ and AQLM.
    """
    settings = read_json(folder / "config.json")["quantization_config"]
    decode = packers.DECODERS[settings["quant_method"]]
    tensors = read_tensors(folder)
    stems = [name.removesuffix("scales") for name in tensors if name.endswith(".scales")]
    return {f"{stem}weight": decode(_within(tensors, stem), settings) for stem in stems}


def read_tensors(folder):
    import safetensors.torch

    files = map(safetensors.torch.load_file, weight_files(folder))
    return {name: values for file in files for name, values in file.items()}


def _within(tensors, stem):
    return {name[len(stem) :]: values for name, values in tensors.items() if name.startswith(stem)}

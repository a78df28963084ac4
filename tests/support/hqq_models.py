"""Checkpoints from HQQ's own quantiser, which runs in its environment. They are made once."""

import hashlib
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors.numpy import load_file

from modules.environments.environment import digest
from modules.locks import locked
from tests.support.engines import run_in
from tests.support.product import MODELS

TOKENIZER_FILES = ("token*", "special_tokens_map.json", "chat_template.*", "generation_config.json")


@dataclass(frozen=True)
class Hqq:
    nbits: float = 4
    group_size: int | None = 64  # None is a whole row, or on axis 0 a whole column
    axis: int = 1
    # pickle is qmodel.pt, and safetensors is as Transformers 4 saved it. old-pickle is qmodel.pt
    # before HQQ 0.2, with each layer's settings under "meta" and its scales and zeros quantised.
    form: str = "pickle"
    dtype: str = "float32"  # of the scales, the zeros and all that is not quantised
    view_as_float: bool = False


def hqq_model(source, **options):
    return hqq_models(source, Hqq(**options))[0]


def hqq_models(source, *variants):
    """A folder for each variant. Those that are not cached yet are made by one process."""
    return made("hqq", source, variants)


def dequantised(folder):
    """What HQQ itself makes of each quantised weight, as float32 by the original's tensor name."""
    return load_file(folder.parent / "dequantised.safetensors")


def made(loader, source, variants):
    """Has `<loader>_quantiser.py` write each variant, in the loader's environment."""
    quantiser = Path(__file__).with_name(f"{loader}_quantiser.py")
    inputs = [quantiser, *sorted(filter(Path.is_file, source.iterdir()))]
    contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in inputs]
    homes = [MODELS / loader / digest(contents, variant) for variant in variants]
    name = f"{source.name}-{loader}"
    with locked(MODELS / loader / f"{digest(contents)}.lock", lambda: None):
        lacking = {h: v for h, v in zip(homes, variants, strict=True) if not (h / "done").exists()}
        jobs = [(str(home / name), asdict(variant)) for home, variant in lacking.items()]
        for home in lacking:
            shutil.rmtree(home, ignore_errors=True)
            (home / name).mkdir(parents=True)
            for file in (file for pattern in TOKENIZER_FILES for file in source.glob(pattern)):
                shutil.copyfile(file, home / name / file.name)
        if jobs:
            calls = f"for folder, options in {jobs}: write({str(source)!r}, folder, **options)"
            run_in(loader, f"from tests.support.{quantiser.stem} import write\n{calls}")
        for home in lacking:
            (home / "done").touch()
    return [next(filter(Path.is_dir, home.iterdir())) for home in homes]

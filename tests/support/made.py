"""Checkpoints that a loader's own library writes, in its environment. Each is made once."""

import hashlib
import shutil
from pathlib import Path

from safetensors.numpy import load_file

from modules.environments.environment import digest
from modules.locks import locked
from tests.support.engines import run_in
from tests.support.product import MODELS

TOKENIZER_FILES = ("token*", "special_tokens_map.json", "chat_template.*", "generation_config.json")


def made(loader, jobs):
    """A folder for each (source, options), from `write` in `<loader>_quantiser.py`.

    Those that are not cached yet are made by one process.
    """
    quantiser = Path(__file__).with_name(f"{loader}_quantiser.py")
    folders, calls = [], []
    with locked(MODELS / loader / "lock", lambda: None):
        for source, options in jobs:
            files = [quantiser, *sorted(filter(Path.is_file, source.iterdir()))]
            contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
            folder = MODELS / loader / digest(contents, source.name, options) / source.name
            folders.append(folder)
            if not (done := folder.with_name("done")).exists():
                _start(folder, source)
                calls.append(f"write({str(source)!r}, {str(folder)!r}, **{options})")
                calls.append(f"open({str(done)!r}, 'w').close()")
        if calls:
            run_in(loader, "\n".join([f"from tests.support.{quantiser.stem} import write", *calls]))
    return folders


def dequantised(folder):
    """What the library makes of each quantised weight, as float32 by the original's tensor name."""
    return load_file(folder.with_name("dequantised.safetensors"))


def _start(folder, source):
    shutil.rmtree(folder.parent, ignore_errors=True)
    folder.mkdir(parents=True)
    for pattern in TOKENIZER_FILES:
        for file in source.glob(pattern):
            shutil.copyfile(file, folder / file.name)

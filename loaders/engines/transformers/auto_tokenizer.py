"""Transformers' own reading of a tokenizer, from a copy that holds nothing else."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json, read_model_config

FILES = (
    "*token*.json",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
    "*.codes",
    "*.tiktoken",
)


def auto_tokenizer(folder: Path, config: Any = None, *, is_trusted: bool = False) -> Any:
    problem = f"{folder} has no tokenizer.json that this loader can read, and no other tokenizer."
    with tempfile.TemporaryDirectory() as copy:
        _copy_tokenizer(folder, Path(copy))
        try:
            import transformers  # some loaders have none

            from loaders.engines.transformers.own_code import own_tokenizer_class

            if is_trusted and (own := own_tokenizer_class(folder)):
                tokenizer = own.from_pretrained(copy)
            else:
                tokenizer = transformers.AutoTokenizer.from_pretrained(
                    copy, config=config, trust_remote_code=False
                )
        except Exception as error:
            raise LoadstoneError(f"{problem} ({error})", "model_unsupported") from error
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # which is what it makes of no files
        raise LoadstoneError(problem, "model_unsupported")
    return tokenizer


def _copy_tokenizer(folder: Path, target: Path) -> None:
    """Transformers reads only plain UTF-8, and some versions open any file that a setting names."""
    (target / "config.json").write_bytes(json.dumps(read_model_config(folder)).encode())
    for path in {path for pattern in FILES for path in folder.glob(pattern) if path.name[0] != "."}:
        if path.suffix != ".json":
            shutil.copyfile(path, target / path.name)
            continue
        values = read_json(path)
        if path.name == "tokenizer_config.json":
            values = {k: v for k, v in values.items() if not k.endswith(("_file", "_files"))}
        (target / path.name).write_bytes(json.dumps(values).encode())

"""The one place where an engine opens a pickle: for its weights only, and never in an old torch."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged

SAFE_WITH_PICKLES = "2.10"  # before it, a pickle could run code even if read weights-only


def read_pickled_weights(path: Path) -> dict[str, Any]:
    """Tensors and plain values. HQQ saves a dict for each module, whose names are joined here."""
    if torch.__version__ < SAFE_WITH_PICKLES:
        cause = f"is a pickle, which this loader's torch {torch.__version__} cannot read safely"
        raise _refusal(path, cause)
    try:
        found = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise _refusal(path, "is damaged or holds code, which is never run") from error
    except MemoryError:
        raise
    except Exception as error:  # torch fails in any way on a damaged file
        raise damaged(path, f"cannot be read ({type(error).__name__}: {error})") from error
    if not isinstance(found, dict):
        raise damaged(path, "holds no tensors by name")
    values: dict[str, Any] = {}
    for name, value in found.items():
        is_module = isinstance(value, dict)
        values |= {f"{name}.{k}": v for k, v in value.items()} if is_module else {str(name): value}
    return values


def _refusal(path: Path, cause: str) -> LoadstoneError:
    message = f"{path} {cause}. Get a safetensors or GGUF version."
    return LoadstoneError(message, "model_unsupported")

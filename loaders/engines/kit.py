"""All that an extension's loader imports. Names here are only ever added to.

docs/extending-models.md is the guide.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from loaders.errors import LoadstoneError
from loaders.memory import Footprint
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.runtime.engine import EngineInfo, Vocabulary

if TYPE_CHECKING:
    from loaders.engines.transformers.tokenizer import Tokenizer

__all__ = [
    "EngineInfo",
    "EngineSpec",
    "Fit",
    "Footprint",
    "LoaderSpec",
    "LoadstoneError",
    "Misfit",
    "Vocabulary",
    "read_tokenizer",
]


def read_tokenizer(folder: str | Path) -> "Tokenizer":
    """A model folder's `encode`, `token_bytes` and `vocabulary`. It needs `tokenizers`."""
    from loaders.engines.transformers.tokenizer import Tokenizer

    return Tokenizer(Path(folder))

"""All that an extension's loader imports. Names here are only ever added to.

docs/reference/extending-models.md is the guide.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from loaders.errors import LoadstoneError
from loaders.memory import Footprint
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.runtime.engine import EngineInfo, Vocabulary
from loaders.server_dialect import OPENAI, ServerDialect
from loaders.servers import Invocation, ServerSpec

if TYPE_CHECKING:
    from loaders.engines.transformers.tokenizer import Tokenizer

__all__ = [
    "OPENAI",
    "EngineInfo",
    "EngineSpec",
    "Fit",
    "Footprint",
    "Invocation",
    "LoaderSpec",
    "LoadstoneError",
    "Misfit",
    "ServerDialect",
    "ServerSpec",
    "Vocabulary",
    "read_tokenizer",
]


def read_tokenizer(folder: str | Path) -> "Tokenizer":
    """A model folder's `encode`, `token_bytes` and `vocabulary`. It needs `tokenizers`."""
    from loaders.engines.transformers.tokenizer import Tokenizer

    return Tokenizer(Path(folder))

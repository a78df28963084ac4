"""An engine's tokenizer, as extensions and grammars see it."""

import functools
from collections.abc import Sequence

from loaders.runtime.engine import Engine


class EngineTokenizer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.control_ids = frozenset(engine.info.vocabulary.control_tokens.values())

    def encode(self, text: str) -> list[int]:
        return self._engine.encode(text)

    def decode(self, token_ids: Sequence[int]) -> str:
        spelt = (self._engine.token_bytes(int(token)) for token in token_ids)
        return b"".join(spelt).decode(errors="replace")

    @functools.cached_property
    def size(self) -> int:
        """Without the blank tokens that pad a GGUF's vocabulary, so that every loader agrees."""
        size = self._engine.info.vocabulary.size
        while size and not self._engine.token_bytes(size - 1):
            size -= 1
        return size

    @functools.cached_property
    def pieces(self) -> Sequence[bytes]:
        return tuple(map(self._engine.token_bytes, range(self.size)))

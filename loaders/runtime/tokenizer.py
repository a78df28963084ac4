"""An engine's tokenizer, as extensions and grammars see it."""

import functools
from collections.abc import Sequence

from loaders.runtime.engine import Engine


class EngineTokenizer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.size = engine.info.vocabulary.size
        self.control_ids = frozenset(engine.info.vocabulary.control_tokens.values())

    def encode(self, text: str) -> list[int]:
        return self._engine.encode(text)

    def decode(self, token_ids: Sequence[int]) -> str:
        ids = [*map(int, token_ids)]
        if unknown := [id_ for id_ in ids if not 0 <= id_ < self.size]:  # llama.cpp would abort
            raise ValueError(f"there is no token {unknown[0]}")
        spelt = map(self._engine.token_bytes, ids)
        return b"".join(spelt).decode(errors="replace")

    @functools.cached_property
    def pieces(self) -> Sequence[bytes]:
        return tuple(map(self._engine.token_bytes, range(self.size)))

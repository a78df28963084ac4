"""Which preset is the default, and what each was called before.

Chats and characters go on using a name after a rename.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from modules.characters.choices import Choices
from modules.characters.values import as_text
from modules.chat.names import folded


class NameIndex(Choices):
    @property
    def default(self) -> str:
        return as_text(self.get("default"))

    @property
    def renamed(self) -> dict[str, str]:
        """Present names, by folded former name."""
        return _names(self.get("renamed"))

    def set_default(self, name: str) -> None:
        self.change("default", lambda _: name)

    @contextmanager
    def moving(self, old: str, new: str) -> Iterator[None]:
        """After the block, whatever led to `old` leads to `new`, or nowhere if that is empty."""

        def followed(name: Any) -> str:
            return new if folded(as_text(name)) == folded(old) else as_text(name)

        with self.editing() as index:
            yield
            renamed = _names(index.get("renamed")) | {folded(old): old}
            index["default"] = followed(index.get("default"))
            index["renamed"] = {k: followed(v) for k, v in renamed.items() if followed(v)}


def _names(value: Any) -> dict[str, str]:
    return {k: as_text(v) for k, v in value.items()} if isinstance(value, dict) else {}

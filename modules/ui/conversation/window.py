"""Which part of a long chat is on show."""

from dataclasses import dataclass

PAGE = 40
MOST = 5 * PAGE  # beyond this, the far side is let go


@dataclass(frozen=True)
class Window:
    """Positions in the branch on show, which outlast an edit or a change of version."""

    start: int | None = None  # unset, a page before the end
    stop: int | None = None  # unset, the end, however far that moves

    @classmethod
    def around(cls, position: int) -> "Window":
        return cls(position - PAGE // 2, position + PAGE // 2)

    def moved(self, move: str, total: int) -> "Window":
        """`move` is earlier, later or nothing. The result lies within `total` messages."""
        last_page = total - PAGE
        start = max(0, last_page if self.start is None else min(self.start, last_page))
        stop = total if self.stop is None else max(self.stop, start + PAGE)
        if move == "earlier":
            start = max(0, start - PAGE)
        elif move == "later":
            stop = min(total, stop + PAGE)
            start = max(start, stop - MOST)
        stop = min(stop, start + MOST)
        return Window(start, stop if stop < total else None)

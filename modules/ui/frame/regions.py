"""The parts of the page that follow the server. A page asks only for those that it shows."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import gradio as gr

from modules.ui.panel import QUIET, panel


@dataclass(frozen=True)
class View:
    """What a page is looking at."""

    chat: str = ""
    query: str = ""  # typed into the search box
    pages: int = 1  # of the list of chats


@dataclass(frozen=True)
class Region:
    draw: Callable[[View], Iterable[str]]
    # Where drawing is costly: something cheap, that changes whenever the drawing would.
    depends_on: Callable[[View], object] | None = None

    def news(self, view: View, known_stamp: int | None) -> dict[str, Any] | None:
        """Its parts and their stamp, unless the page has those already."""
        stamp = _stamp(self.depends_on(view)) if self.depends_on else None
        if stamp is not None and stamp == known_stamp:
            return None
        parts = [str(part) for part in self.draw(view)]
        stamp = _stamp(parts) if stamp is None else stamp
        return None if stamp == known_stamp else {"stamp": stamp, "parts": parts}


Regions = Mapping[str, Region]  # by the id of the element that holds each


def region_panel(name: str, act: Callable[[gr.EventData], None]) -> None:
    """A tab's panel that is drawn as a region. Its buttons call `act`."""
    view = panel(name, elem_classes="follows")
    view.click(act, **QUIET).then(None, js="() => void loadstoneRegions.refresh()")


def _stamp(value: object) -> int:
    return zlib.crc32(ascii(value).encode())

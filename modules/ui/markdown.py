"""Renders a model's Markdown. It can run no script, load nothing and forge no control."""

import functools

from markupsafe import Markup, escape

MAX_CHARACTERS = 300_000


def render_markdown(text: str, writing: bool = False) -> Markup:
    """Text that is still `writing` has its loose ends tidied, and only its end is parsed again."""
    if not text.strip():
        return Markup()
    if len(text) > MAX_CHARACTERS:
        return Markup(f'<div class="prose-text"><p class="plain">{escape(text)}</p></div>')
    body = _growing(text) if writing else _finished(text)
    return Markup(f'<div class="prose-text">{body}</div>')


@functools.lru_cache(maxsize=512)  # while one reply streams, the rest of the window is unchanged
def _finished(text: str) -> str:
    from modules.ui.prose import blocks  # slow to import, and an empty page needs none

    return blocks.draw(blocks.parse(text))


def _growing(text: str) -> str:
    from modules.ui.prose.streaming import draw_growing

    return draw_growing(text)

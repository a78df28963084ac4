"""Renders a model's Markdown. HTML in it stays text, and it can load no picture."""

import functools
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound


@functools.lru_cache(maxsize=256)  # while one reply streams, the rest of the window is unchanged
def render_markdown(text: str) -> Markup:
    return Markup(_parser().render(text))


def code_styles() -> str:
    rules = HtmlFormatter(style="github-dark").get_token_style_defs(".message pre")
    return "\n".join(rules)


@functools.cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "highlight": _highlight})
    parser.enable(["table", "strikethrough"]).disable("image")
    parser.add_render_rule("link_open", _link_in_new_tab)
    return parser


@functools.lru_cache(maxsize=64)
def _highlight(code: str, language: str, _: str) -> str:
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""  # markdown-it then escapes it
    return pygments.highlight(code, lexer, HtmlFormatter(nowrap=True))


def _link_in_new_tab(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> Any:
    tokens[index].attrs.update(target="_blank", rel="noopener noreferrer")
    return renderer.renderToken(tokens, index, options, env)

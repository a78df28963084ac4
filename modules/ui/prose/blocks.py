"""Markdown's blocks. Parsing leaves a block's inner text alone until the block is drawn.

No block depends on a distant one, so that a growing reply can be drawn piece by piece. That is why
links by reference are off, and why a list looks the same with or without its blank lines.
"""

import functools
import itertools
import re
import time
from collections.abc import Callable, Sequence
from html import escape

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from modules.ui.prose.code import code_block
from modules.ui.prose.formulas import formula_block
from modules.ui.prose.inline import as_plain, draw_inline
from modules.ui.prose.mathml import draw_formula
from modules.ui.prose.tables import table

MAX_DEPTH = 24  # a level of a list takes two
MAX_SECONDS = 10  # after which the rest of a message is shown as it was written

_DIRECTED = {"p", "ul", "ol", "blockquote", "table", "th", "td", "h1", "h2", "h3", "h4", "h5", "h6"}
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_NOT_WORDS = re.compile(r"`[^`]*`|\$[^$]*\$|https?://\S+")


def parse(text: str, writing: bool = False) -> list[Token]:
    tokens = _parser().parse(text, {"writing": writing})
    for index, token in enumerate(tokens):
        is_directed = token.nesting == 1 and token.tag in _DIRECTED
        if is_directed and (direction := _direction(_first_words(tokens, index))):
            token.attrs["dir"] = direction
    return tokens


def draw(tokens: Sequence[Token]) -> str:
    deadline = time.monotonic() + MAX_SECONDS
    return "".join(
        as_plain(token.content)
        if token.content and time.monotonic() > deadline
        else _DRAWN.get(token.type, _tag)(token)
        for token in tokens
    )


@functools.cache
def _parser() -> MarkdownIt:
    options = {"html": False, "tasklists": True, "maxNesting": MAX_DEPTH + 4}
    parser = MarkdownIt("commonmark", options).enable("table").disable("reference")
    parser.core.ruler.enableOnly(["normalize", "block"])
    rules = parser.block.ruler
    rules.at("table", table, {"alt": ["paragraph"]})
    rules.before("table", "too_deep", _too_deep)
    rules.before("table", "formula", formula_block, {"alt": ["paragraph", "blockquote"]})
    return parser


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """markdown-it would drop what lies too deep."""
    return state.level >= MAX_DEPTH and rules_block.paragraph(state, start, end, silent)


def _first_words(tokens: Sequence[Token], start: int) -> str:
    """A list goes the way of its first item, and a table that of its header."""
    last = "tr_close" if tokens[start].tag == "table" else "list_item_close"
    following = (tokens[index] for index in range(start + 1, len(tokens)))
    inside = itertools.takewhile(
        lambda each: each.type != last and each.level > tokens[start].level, following
    )
    return " ".join(each.content for each in inside if each.type == "inline")


def _direction(text: str) -> str | None:
    """By most of the words. The browser goes by the first, which is often a name in English."""
    if not _RIGHT_TO_LEFT.search(text):
        return "ltr" if any(map(str.isalpha, text)) else None
    words = re.findall(r"[^\W\d]+", _NOT_WORDS.sub(" ", text))
    leftward = sum(1 for word in words if _RIGHT_TO_LEFT.match(word))
    starts_so = bool(words and _RIGHT_TO_LEFT.match(words[0]))
    return "rtl" if leftward >= len(words) * (0.25 if starts_so else 0.5) else "ltr"


def _code(token: Token) -> str:
    language = re.split(r"[\s:{,]", token.info.strip(), maxsplit=1)[0]
    if language == "math":
        return _formula(token)
    return code_block(token.content.removesuffix("\n"), language, "growing" in token.meta)


def _formula(token: Token) -> str:
    if "growing" in token.meta:
        return '<div class="formula pending">…</div>\n'
    drawn = draw_formula(token.content, is_block=True)
    source = token.meta.get("source", token.content)
    return f'<div class="formula">{drawn or f"<code>{escape(source)}</code>"}</div>\n'


def _list_item(token: Token) -> str:
    if "checked" not in token.meta:
        return "<li>"
    state = 'aria-label="Done" checked' if token.meta["checked"] else 'aria-label="To do"'
    return f'<li class="task"><input type="checkbox" {state} disabled>'


def _tag(token: Token) -> str:
    if token.nesting == -1:
        return f"</{token.tag}>\n"
    kept = (name for name in ("start", "style", "dir") if name in token.attrs)
    attributes = "".join(f' {name}="{token.attrs[name]}"' for name in kept)
    wordy = ' class="wordy"' if "wordy" in token.meta else ""
    return f"<{token.tag}{attributes}{wordy}>"


_DRAWN: dict[str, Callable[[Token], str]] = {
    "inline": lambda token: draw_inline(token.content),
    "fence": _code,
    "code_block": _code,
    "formula": _formula,
    "list_item_open": _list_item,
    "table_open": lambda token: f'<div class="table" dir="{token.attrs.get("dir", "ltr")}"><table>',
    "table_close": lambda _: "</table></div>\n",
}

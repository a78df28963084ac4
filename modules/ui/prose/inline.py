"""The text within a block: emphasis, links, formulas, and the few tags that models rely on."""

import functools
import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

from modules.ui.prose.formulas import formula_inline

PIECE = 1_000
MAX_CHARACTERS = 10_000  # of one piece

_CJK = "\u1100-\u11ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef"
_IS_CJK = re.compile(f"[{_CJK}]")
_PAUSE = re.compile(r"\n|(?:[.?!] |。)(?=\w)")
_ALLOWED_LINK = re.compile("https?://|mailto:", re.IGNORECASE)
_TAG = re.compile(r"</?br ?/?>|<(sub|sup|kbd)>([^<>\n]{1,80})</\1>", re.IGNORECASE)
# Chinese and Japanese put no space after an address, so it ends where they follow a Latin letter.
_LETTER = rf"(?:(?!(?<=[A-Za-z0-9])[{_CJK}])[\w~:/?#@!$&+,;=%.'-])"
_ADDRESS = re.compile(rf"://\w(?:{_LETTER}|\({_LETTER}*+\))*(?<![?!.,:;_~'])")


def draw_inline(source: str) -> str:
    """A long paragraph is drawn in pieces, so that only the last is drawn again as it grows."""
    drawn, start = [], 0
    while end := _end_of_piece(source, start):
        drawn.append(_kept(source[start:end]))
        start = end
    return "".join(drawn) + _drawn(source[start:])


def as_plain(source: str) -> str:
    return f'<span class="plain">{escape(source)}</span>'


def _end_of_piece(source: str, start: int) -> int | None:
    """After a line or a sentence that leaves nothing open, if one comes soon enough."""
    for pause in _PAUSE.finditer(source, start + PIECE):
        piece = source[start : pause.end()]
        is_paired = all(piece.count(mark) % 2 == 0 for mark in ("*", "**", "`", "$", "$$", "~~"))
        is_closed = all(piece.count(left) <= piece.count(right) for left, right in ("[]", "()"))
        if (is_paired and is_closed and not re.search(r"\b_", piece)) or len(piece) > 4 * PIECE:
            return pause.end()
    return None


def _drawn(source: str) -> str:
    if len(source) > MAX_CHARACTERS:
        return as_plain(source)
    return str(_parser().renderInline(source, {"links": 0}))


_kept = functools.lru_cache(maxsize=512)(_drawn)


@functools.cache
def _parser() -> MarkdownIt:
    parser = _Parser("commonmark", {"html": False, "breaks": True, "xhtmlOut": False})
    parser.enable("strikethrough")
    rules = parser.inline.ruler
    rules.before("escape", "formula", formula_inline)
    rules.at("emphasis", _emphasis)
    rules.push("tag", _tag)
    rules.push("address", _address)
    parser.add_render_rule("link_open", _link_open)
    parser.add_render_rule("link_close", _link_close)
    parser.add_render_rule("image", _picture)
    return parser


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_ALLOWED_LINK.match(url))


def _emphasis(state: StateInline, silent: bool) -> bool:
    """CommonMark wants a space outside **「this」**, which these languages never write."""
    start = state.pos
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    if state.src[start] == "*" and _IS_CJK.search(before + after):
        for mark in state.delimiters[start - state.pos :]:
            mark.open, mark.close = bool(after.strip()), bool(before.strip())
    return True


def _tag(state: StateInline, silent: bool) -> bool:
    if not (found := _TAG.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        drawn = f"<{found[1]}>{escape(found[2])}</{found[1]}>" if found[1] else "<br>"
        state.push("html_inline", "", 0).content = drawn
    state.pos = found.end()
    return True


def _address(state: StateInline, silent: bool) -> bool:
    """A bare address. Rules are tried at punctuation, so its scheme has been read as text."""
    rest = None if silent else _ADDRESS.match(state.src, state.pos, state.posMax)
    if not rest or not (scheme := re.search("https?$", state.pending[-5:])):
        return False
    state.pending = state.pending.removesuffix(scheme[0])
    state.push("link_open", "a", 1).attrs["href"] = state.md.normalizeLink(scheme[0] + rest[0])
    state.push("text", "", 0).content = scheme[0] + rest[0]
    state.push("link_close", "a", -1)
    state.pos = rest.end()
    return True


def _link_open(_: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    env["links"] += 1
    return _anchor(tokens[index].attrs["href"]) if env["links"] == 1 else ""


def _link_close(_: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    env["links"] -= 1
    return "" if env["links"] else "</a>"


def _picture(_: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    """Loading it would tell its host what the model chose to put in the address."""
    address = tokens[index].attrs["src"]
    label = escape(tokens[index].content or str(address))
    return label if env["links"] else f"{_anchor(address)}{label}</a>"


def _anchor(address: object) -> str:
    if not _ALLOWED_LINK.match(href := escape(str(address))):
        return "<a>"  # [text]() is never validated
    # An installed app has no status bar to show where a link leads.
    return f'<a href="{href}" title="{href}" target="_blank" rel="noopener noreferrer">'

"""Finds LaTeX in Markdown, and tells it from prices and shell variables."""

import re
from html import escape

from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

from modules.ui.prose.mathml import draw_formula

MAX_LINES = 100

_ENVIRONMENT = r"(?:equation|align|gather|multline|eqnarray|split|cases|array|[pbBvV]?matrix)"
_OPENING = re.compile(rf"\$\$(?!\$)|\\\[|\\begin\{{({_ENVIRONMENT}(?:ed|at)?\*?)\}}")
_CLOSING = {"$$": "$$", "\\[": "\\]"}
# None of them can pass the next opening, or many openings would each search the whole text.
FORMULA = re.compile(
    r"\$\$(?P<dollars>(?:\\.|[^$`\\])++)\$\$"
    r"|\$(?P<dollar>(?:\\.|[^$`\\\n])++)\$"
    r"|\\\((?P<round>(?:\\[^()]|[^`\\])++)\\\)"
    r"|\\\[(?P<square>(?:\\[^][]|[^`\\])++)\\\]",
    re.DOTALL,
)
_STOP = re.compile("[.,;:?，。]")
_SIGN = re.compile(r"[\\^_=+<>]")
_WORDS = re.compile(
    r"(?:^|\s)(?:[^\W\d_]{3,}|or|to|of|in|is|at|if|on|vs)[,.]?\s|[\u3000-\u9fff\uff0c]"
)
_NAME_FOLLOWS = re.compile(r"(?!(?:th|st|s)\b)[A-Za-z0-9{]|[_(][A-Za-z]")


def formula_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A formula on lines of its own, where `- x` is no list and `=` underlines no heading."""
    begin = state.bMarks[start] + state.tShift[start]
    opening = _OPENING.match(state.src, begin)
    if not opening or state.is_code_block(start):
        return False
    closing = _CLOSING.get(opening[0]) or f"\\end{{{opening[1]}}}"
    lines = []
    for line in range(start, min(end, start + MAX_LINES)):
        if state.isEmpty(line) or state.sCount[line] < min(state.blkIndent, state.sCount[start]):
            return False
        lines.append(state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]])
        _, found, after = lines[-1][len(opening[0]) if line == start else 0 :].partition(closing)
        if found:
            break
        if line > start and lines[-1].startswith("\\["):
            return False
    source = "\n".join(lines).rstrip()
    latex = source if opening[1] else source[2:-2]
    is_growing = not found and state.env["writing"] and state.eMarks[line] >= len(state.src) - 1
    if not (is_growing or (found and not after.strip() and (line > start or _is_display(source)))):
        return False
    if not silent:
        token = state.push("formula", "", 0)
        token.content, token.map, state.line = latex, [start, line + 1], line + 1
        token.meta = {"source": source} | ({"growing": True} if is_growing else {})
    return True


def formula_inline(state: StateInline, silent: bool) -> bool:
    found = FORMULA.match(state.src, state.pos, state.posMax)
    if not (found and is_formula(found)):
        return False
    kind = str(found.lastgroup)
    is_block = kind in ("dollars", "square")
    # A stop after it goes inside, or it could wrap to a line by itself.
    stop = _STOP.match(state.src, found.end(), state.posMax)
    if not silent:
        drawn = draw_formula(found[kind], is_block) or f"<code>{escape(found[0])}</code>"
        drawn += stop[0] if stop else ""
        style = "formula" if is_block else "inline-formula"
        state.push("html_inline", "", 0).content = f'<span class="{style}">{drawn}</span>'
    state.pos = (stop or found).end()
    return True


def is_formula(found: re.Match[str]) -> bool:
    if found.lastgroup != "dollar":
        return found.lastgroup == "round" or _is_display(found[0])
    latex, before = found["dollar"], found.string[max(found.start() - 2, 0) : found.start()]
    if latex[0] in "_^" and latex[-1] != " " and not re.match("_[A-Za-z]{2}", latex):
        return True  # H$_2$O
    if _NAME_FOLLOWS.match(found.string, found.end()) or re.search(r"[A-Za-z0-9$]\Z", before):
        return bool(re.fullmatch(r"\\[A-Za-z]+", latex))  # 5$\times$3, but not $HOME/$USER
    if latex != latex.strip():  # "$ x $" is a formula, and "5 $ or 6 $" is not
        is_padded = latex[0] == latex[-1] == " " and bool(latex.strip())
        is_words = _WORDS.search(latex) and not re.search(r"[\\^]", latex)
        is_price = before[:1].isdigit() and not _SIGN.search(latex)
        return is_padded and not is_words and not is_price
    return not latex.endswith("/") and not _is_words(latex)


def _is_display(source: str) -> bool:
    """Markdown also writes a plain bracket as \\[, and a restaurant's prices are $$."""
    if source.startswith("\\[") and re.fullmatch(r"[\w,.-]+(?: [\w,.-]+)*", source[2:-2]):
        return "_" in source
    return not _is_words(source[2:-2])


def _is_words(latex: str) -> bool:
    return bool(_WORDS.search(latex)) and not _SIGN.search(latex)

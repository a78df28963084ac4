"""Tables as models write them: a bar inside code or a formula does not end its cell."""

import re

from markdown_it import rules_block
from markdown_it.rules_block import StateBlock

MAX_COLUMNS = 40  # short rows are filled up, so a few characters can make thousands of cells
WORDY = 40  # characters that should not be squeezed into a narrow column

_CELL = re.compile(
    r"((?:`[^`]+`|\$[^\s$](?:[^$]{0,200}[^\s$])?\$(?!\d)|\\\(.{1,200}?\\\)|\\.|[^|])*+)\|"
)


def table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    first = len(state.tokens)
    if _line(state, start).count("|") > MAX_COLUMNS + 1:
        return False
    if not rules_block.table(state, start, end, silent):
        return False
    rows: dict[int, list[int]] = {}
    for index, token in enumerate(state.tokens[first:], first):
        if token.type == "inline" and token.map:
            rows.setdefault(token.map[0], []).append(index)
    for line, cells in rows.items():
        texts = _CELL.findall(_line(state, line).removeprefix("|").removesuffix("|") + "|")
        if len(texts) == len(cells):
            for index, text in zip(cells, texts, strict=True):
                state.tokens[index].content = re.sub("`[^`]+`", _unescaped, text.strip())
                if len(text.strip()) > WORDY:
                    state.tokens[index - 1].meta["wordy"] = True
    return True


def _line(state: StateBlock, line: int) -> str:
    return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]].strip()


def _unescaped(code: re.Match[str]) -> str:
    return code[0].replace("\\|", "|")

"""Users' and models' text in an exported table, where it must stay text."""

import re

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")


def markdown_cell(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _one_line(text))


def csv_cell(text: str) -> str:
    """A spreadsheet runs a cell that begins like a formula."""
    line = _one_line(text)
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line


def _one_line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())

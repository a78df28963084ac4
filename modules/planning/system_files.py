"""Reads what the system says of itself. What is absent or odd counts as nothing."""

import re
from pathlib import Path


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except (OSError, ValueError):
        return ""


def number_in(text: str) -> int:
    return int(text.strip()) if re.fullmatch(r"[0-9]{1,20}", text.strip()) else 0


def named_numbers(text: str) -> dict[str, int]:
    """From lines such as `anon 4096`."""
    return {name: number_in(value) for name, value in re.findall(r"(\w+) (\S+)", text)}

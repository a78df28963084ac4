"""Reads the wanted columns of a JSONL or CSV file, as a stream."""

import io
import itertools
import json
import re
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.evaluation.batch.columns import Columns, Entry, folded
from modules.evaluation.batch.sheets import LONGEST_ROW, Line, read_sheet
from modules.files import decode_text

_JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(\{|$))')
_PACKED = b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"PAR1\x15"  # zip, gzip, xls, Parquet
LARGEST_LIST = 2**28  # characters


def read_table(path: Path, columns: Columns) -> Generator[Entry, None, None]:
    """Blank rows are left out."""
    try:
        with path.open("rb") as file:
            lines = itertools.dropwhile(lambda pair: not pair[1].strip(), _lines(file))
            if first := next(lines, None):
                is_json = path.suffix.lower() in _JSON_SUFFIXES or _JSON_START.match(first[1])
                read_json = _read_list if first[1].lstrip().startswith("[") else _read_jsonl
                read = read_json if is_json else read_sheet
                yield from read(itertools.chain([first], lines), columns)
    except OSError as error:
        raise LoadstoneError(f"{path} cannot be read: {error.strerror}.") from error
    except LoadstoneError as error:
        raise LoadstoneError(f"{path} cannot be used. {error}", error.code) from error


def _lines(file: io.BufferedReader) -> Iterator[Line]:
    """Numbered. Each falls back to Windows-1252 by itself, so one stray byte spoils no other."""
    if (start := file.peek(8)).startswith(_PACKED):
        raise LoadstoneError("It is not text. Save it as CSV or JSONL.", "bad_file")
    encoding = json.detect_encoding(start)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    text = io.TextIOWrapper(file, encoding, errors)
    for number in itertools.count(1):
        if not (line := text.readline(LONGEST_ROW + 1)):
            return
        if line.lstrip("\ufeff \t").startswith("[") and number == 1:  # a list may be one line
            line += "" if line.endswith("\n") else text.readline(LARGEST_LIST)
        elif len(line) > LONGEST_ROW:
            message = f"Its line {number} has more than {LONGEST_ROW:,} characters."
            raise LoadstoneError(message, "bad_file")
        try:
            line.encode()
        except UnicodeEncodeError:
            line = decode_text(line.encode(errors=errors))
        # Files that were joined have several BOMs, and Windows' `copy` ends them with Ctrl+Z.
        yield number, line.removeprefix("\ufeff").removesuffix("\x1a")


def _read_jsonl(lines: Iterable[Line], columns: Columns) -> Iterator[Entry]:
    for number, line in lines:
        if line := line.strip():
            try:
                yield _entry(f"Line {number}", json.loads(line, strict=False), columns)
            except (ValueError, RecursionError) as error:
                yield Entry(f"Line {number}", {}, f"It is not valid JSON: {_cause(error)}.")


def _read_list(lines: Iterable[Line], columns: Columns) -> Iterator[Entry]:
    """One JSON list, which must fit in memory."""
    lines = list(_within_a_list(lines))
    try:
        items = json.loads("".join(text for _, text in lines), strict=False)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        if (_cause(error), line) == ("Extra data", 2):  # JSONL, whose first row is a bad one
            return _read_jsonl(lines, columns)
        message = f"It is not valid JSON at line {lines[0][0] + line - 1}: {_cause(error)}."
        raise LoadstoneError(message, "bad_file") from error
    return (_entry(f"Item {number}", item, columns) for number, item in enumerate(items, 1))


def _within_a_list(lines: Iterable[Line]) -> Iterator[Line]:
    size = 0
    for line in lines:
        if (size := size + len(line[1])) > LARGEST_LIST:
            message = f"A JSON list may have {LARGEST_LIST:,} characters. Save it as JSONL."
            raise LoadstoneError(message, "bad_file")
        yield line


def _entry(place: str, record: Any, columns: Columns) -> Entry:
    if not isinstance(record, dict):
        return Entry(place, {}, "It is not a JSON object.")
    loose = {folded(name): value for name, value in record.items()}
    present = (name for name in columns.names if folded(name) in loose)
    return Entry(place, {name: record.get(name, loose[folded(name)]) for name in present})


def _cause(error: Exception) -> str:
    return getattr(error, "msg", "it is too large").removesuffix(" at")

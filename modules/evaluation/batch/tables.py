"""Reads the wanted columns of a JSONL or CSV file, as a stream."""

import io
import itertools
import json
from collections.abc import Generator, Iterator
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.evaluation.batch.columns import Columns, Entry, folded
from modules.evaluation.batch.sheets import read_sheet
from modules.files import decode_text

_IS_JSONL = {".jsonl": True, ".ndjson": True, ".json": True, ".csv": False, ".tsv": False}
_PACKED = b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"PAR1\x15"  # zip, gzip, xls, Parquet


def read_table(path: Path, columns: Columns) -> Generator[Entry, None, None]:
    """Blank rows are left out."""
    try:
        with path.open("rb") as file:
            lines = itertools.dropwhile(lambda pair: not pair[1].strip(), _lines(file))
            if first := next(lines, None):
                is_jsonl = _IS_JSONL.get(path.suffix.lower(), first[1].lstrip().startswith("{"))
                read = _read_jsonl if is_jsonl else read_sheet
                yield from read(itertools.chain([first], lines), columns)
    except OSError as error:
        raise LoadstoneError(f"{path} cannot be read: {error.strerror}.") from error
    except LoadstoneError as error:
        raise LoadstoneError(f"{path} cannot be used. {error}", error.code) from error


def _lines(file: io.BufferedReader) -> Iterator[tuple[int, str]]:
    """Numbered. Each falls back to Windows-1252 by itself, so one stray byte spoils no other."""
    if (start := file.peek(8)).startswith(_PACKED):
        raise LoadstoneError("It is not text. Save it as CSV or JSONL.", "bad_file")
    encoding = json.detect_encoding(start)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    for number, line in enumerate(io.TextIOWrapper(file, encoding, errors), 1):
        try:
            line.encode()
        except UnicodeEncodeError:
            line = decode_text(line.encode(errors=errors))
        yield number, line.removeprefix("\ufeff")  # files that were joined have several


def _read_jsonl(lines: Iterator[tuple[int, str]], columns: Columns) -> Iterator[Entry]:
    for place, (number, line) in enumerate(lines):
        if not (line := line.strip()):
            continue
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            if place == 0 and line == "[":
                message = "It is one JSON list. Save it with one object on each line."
                raise LoadstoneError(message, "bad_file") from error
            cause = getattr(error, "msg", "it is too large").removesuffix(" at")
            yield Entry(number, {}, f"It is not valid JSON: {cause}.")
            continue
        if isinstance(record, dict):
            loose = {folded(name): value for name, value in record.items()}
            yield Entry(number, {n: record.get(n, loose.get(folded(n))) for n in columns.names})
        else:
            yield Entry(number, {}, "It is not a JSON object.")

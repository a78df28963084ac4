"""Reads files as people save them, and writes them whole."""

import codecs
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError

_COMMA_LEFT = re.compile(r",?\s*[]}]")


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a BOM, or else Windows-1252. Lines end in \\n."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    return text.replace("\r\n", "\n")


def parse_document(data: bytes) -> Any:
    """JSON or YAML. The error does not name the file, which the caller knows."""
    import yaml  # slow to import, and most commands need none

    text = decode_text(data)
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        json_problem = f"It is not valid JSON: {error}."
        # YAML forgives a trailing comma, but would also read {"top_p": 0,9} as two keys.
        if re.match(r'\s*\{\s*"', text) and not _COMMA_LEFT.match(text, getattr(error, "pos", 0)):
            raise LoadstoneError(json_problem, "bad_file") from error
    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # Not the whole error, which quotes the line: that could hold a password.
        cause, mark = getattr(error, "problem", error), getattr(error, "problem_mark", None)
        place = f" in line {mark.line + 1}" if mark else ""
        problem = f"It is not valid YAML{place}: {' '.join(str(cause).split())[:200]}."
        looks_like_json = text.lstrip().startswith(("{", "["))
        raise LoadstoneError(json_problem if looks_like_json else problem, "bad_file") from error


def write_whole(path: Path, data: bytes) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(".partial", ".", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)

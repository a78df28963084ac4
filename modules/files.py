"""Reads files as people save them, and writes them whole."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a BOM, or else Windows-1252. Lines end in \\n."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n")


def parse_document(data: bytes) -> Any:
    """JSON or YAML. The error does not name the file, which the caller knows."""
    import yaml  # slow to import, and most commands need none

    text = decode_text(data)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        json_problem = f"It is not valid JSON: {error}."
    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = f"It is not valid YAML: {' '.join(str(error).split())[:300]}."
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

"""Reads a PDF or a DOCX in a process of its own, where a broken one can exhaust nothing."""

import json
import os
import subprocess
import sys
import threading
import time

from loaders.protocol import well_formed
from modules.chat.documents.extract import Extract, Unreadable
from modules.paths import ROOT

MAX_SECONDS = 30
MAX_MEMORY = 768 * 2**20

_START = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as it; it.main()"
_OUT_OF_MEMORY = 3
_ADVICE = "Save or print it as a new PDF, or attach its text."


def read_apart(kind: str, data: bytes, enough: int) -> Extract:
    arguments = ROOT, kind, enough, MAX_MEMORY, MAX_SECONDS
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-c", _START, *map(str, arguments)],
            input=data,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=MAX_SECONDS,
        )
    except subprocess.TimeoutExpired:
        problem = f"could not be read in {MAX_SECONDS} seconds. Attach a part of it, or its text."
        raise Unreadable(problem) from None
    if child.returncode == _OUT_OF_MEMORY:
        raise Unreadable(f"takes more than {MAX_MEMORY // 2**20} MB of memory to read. {_ADVICE}")
    if child.returncode:
        raise Unreadable(f"is damaged, or is not a whole {kind.upper()} file. {_ADVICE}")
    if isinstance(answer := json.loads(child.stdout), str):
        raise Unreadable(answer)
    return Extract(*answer)


def main() -> None:
    kind, (enough, memory, seconds) = sys.argv[2], map(int, sys.argv[3:])
    data = sys.stdin.buffer.read()
    threading.Thread(target=_watch, args=(memory, seconds), daemon=True).start()
    try:
        text, share = _read(kind, data, enough)
        whole_characters = well_formed(text)
        print(json.dumps([whole_characters.replace("\0", ""), share]))
    except Unreadable as problem:
        print(json.dumps(str(problem)))


def _read(kind: str, data: bytes, enough: int) -> Extract:
    if kind == "pdf":
        from modules.chat.documents.pdf import read_pdf

        return read_pdf(data, enough)
    from modules.chat.documents.word import read_docx

    return read_docx(data, enough)


def _watch(memory: int, seconds: int) -> None:
    """Only Linux would limit memory for us. The deadline is for when the app has died."""
    import psutil

    deadline, process = time.monotonic() + 2 * seconds, psutil.Process()
    while process.memory_info().rss < memory and time.monotonic() < deadline:
        time.sleep(0.02)
    os._exit(_OUT_OF_MEMORY)

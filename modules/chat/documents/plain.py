"""Text and code."""

import re

from modules.chat.documents.extract import Unreadable
from modules.files import decode_text

SAMPLE = 2**16

_CONTROLS = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # a log may hold escapes and form feeds
# What another script, or damaged UTF-8, looks like in Windows-1252.
_GARBLED = re.compile("[^\x00-\x7f]{4}|[ÂÃ][^\x00-\x7f]|â€")


def plain_text(data: bytes) -> str:
    text = decode_text(data)
    if len(_CONTROLS.findall(start := text[:SAMPLE])) > len(start) / 50 + 1:
        raise Unreadable("is not a text file. Text, code, PDF and DOCX files can be attached.")
    has_a_byte_each = len(text) == len(data) - data.count(b"\r\n")
    if has_a_byte_each and _GARBLED.search(text):
        raise Unreadable("is not in UTF-8, UTF-16 or a Western encoding. Save it as UTF-8.")
    return _CONTROLS.sub("", text.replace("\r", "\n")).strip("\n")

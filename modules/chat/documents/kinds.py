"""Knows a file by its content, whatever its name."""

import re

from modules.chat.documents.extract import Unreadable

_PDF = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-\d")
_PICTURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}|\0...ftyp(?:hei|avif)",
    re.DOTALL,
)
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"

_SPREADSHEET = "is a spreadsheet. Save it as CSV, and attach that."
_SLIDES = "is a presentation. Export it as PDF, and attach that."
_OTHER_WRITER = "Save it as DOCX or PDF, and attach that."
# By the names of the parts, which these formats do not compress.
_ZIPS = {
    b"xl/workbook.": _SPREADSHEET,
    b"opendocument.spreadsheet": _SPREADSHEET,
    b"ppt/presentation.": _SLIDES,
    b"opendocument.presentation": _SLIDES,
    b"opendocument.text": f"is an OpenDocument file. {_OTHER_WRITER}",
    b"application/epub": "is an e-book. Convert it to PDF or text, and attach that.",
}
_OLD_OFFICE_PARTS = {
    "EncryptedPackage": "is locked with a password. Save a copy without one, and attach that.",
    "WordDocument": f"is in Word's old .doc format. {_OTHER_WRITER}",
    "PowerPoint Document": _SLIDES,
    "Workbook": _SPREADSHEET,
}


def kind_of(data: bytes) -> str:
    """`pdf`, `docx`, or else `text`. It refuses the kinds for which there is better advice."""
    # A PDF may start after some junk, but a program that mentions its mark is no PDF.
    if _PDF.match(data) or (b"\n%PDF-" in data[:1024] and data[-64:].rstrip().endswith(b"%%EOF")):
        return "pdf"
    if data.startswith(b"PK\x03\x04"):
        if b"word/document" in data:
            return "docx"
        known = (problem for part, problem in _ZIPS.items() if part in data)
        raise Unreadable(next(known, "is an archive. Unpack it, and attach the files in it."))
    if data.startswith(_OLD_OFFICE):
        for part, problem in _OLD_OFFICE_PARTS.items():
            if part.encode("utf-16-le") in data:
                raise Unreadable(problem)
    if data.startswith(b"{\\rtf"):
        raise Unreadable(f"is an RTF file. {_OTHER_WRITER}")
    if _PICTURE.match(data):
        raise Unreadable(
            "is a picture, and only text can be attached. If there are words in it, "
            "copy them out with a text recognition (OCR) tool."
        )
    return "text"

"""Text and code, in whichever encoding they were saved."""

import codecs
import json
import re

from modules.chat.documents.extract import Unreadable
from modules.files import decode_text

SAMPLE = 2**16

_CONTROLS = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # a log may hold escapes and form feeds
_CYRILLIC = "оеаинтср", 0.5
_JAPANESE = "のにはをたがでてとしいなるすまかれーンスル", 0.3
# A file does not name its legacy encoding, so each is known by its language's commonest letters,
# and the share of a text that they usually make up.
_LEGACY = {
    "cp932": _JAPANESE,
    "euc_jp": _JAPANESE,
    "gb18030": ("，。的一是不了在人有我他这个们中来上大为和国地到以说时要就出会可也你对用文", 0.2),
    "cp950": ("，。的一是不了在人有我他這個們中來上大為和國地到以說時要就出會可也你對用文", 0.2),
    "cp949": ("이다는을의에가하고지를로한기서은니사수습", 0.3),
    "cp1251": _CYRILLIC,
    "koi8_r": _CYRILLIC,
    "cp1253": ("αοετινσηρ", 0.5),
    "cp1255": ("יוהלתרמא", 0.55),
    "cp1256": ("اليمونرت", 0.55),
}


def plain_text(data: bytes) -> str:
    if len(_CONTROLS.findall(start := decode_text(data[:SAMPLE]))) > len(start) / 50 + 1:
        raise Unreadable("is not a text file. Text, code, PDF and DOCX files can be attached.")
    text = data.decode(_encoding_of(data), "replace").removeprefix("\ufeff")
    return _CONTROLS.sub("", text.replace("\r\n", "\n").replace("\r", "\n")).strip("\n")


def _encoding_of(data: bytes) -> str:
    if (unicode := json.detect_encoding(data)) != "utf-8":
        return unicode
    first = re.search(rb"[\x80-\xff]", data)
    sample = data[first.start() :][:SAMPLE] if first else b""
    as_utf8 = _beyond_ascii(sample, "utf-8")
    if as_utf8.count("\ufffd") <= len(as_utf8) / 4:  # a stray byte should not spoil the rest
        return "utf-8"
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    if sum(run for run in runs if run > 2) < sum(runs) / 5:  # Western accents come in ones and twos
        return "cp1252"
    likeness, encoding = max((_likeness(sample, each), each) for each in _LEGACY)
    if likeness < 0.6:
        raise Unreadable("is in an encoding that cannot be told. Save it as UTF-8.")
    return encoding


def _likeness(sample: bytes, encoding: str) -> float:
    common, usual_share = _LEGACY[encoding]
    text = _beyond_ascii(sample, encoding)
    return (sum(map(text.count, common)) - 5 * text.count("\ufffd")) / (len(text) + 1) / usual_share


def _beyond_ascii(sample: bytes, encoding: str) -> str:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return re.sub("[\x00-\x7f]+", "", decoder.decode(sample, final=len(sample) < SAMPLE))

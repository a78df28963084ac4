"""A DOCX's text, as Markdown. It reads as if every tracked change were accepted.

python-docx's own paragraphs leave out insertions, content controls and text boxes, so this walks
the elements that it has parsed.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from modules.chat.documents.extract import Extract, Unreadable

MAX_UNPACKED = 200 * 2**20

_SIGNS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# But for the first, these are the parts of an equation, in which x squared must not read as x2.
_AROUND = {"p": "\n{}\n", "sup": "^({})", "sub": "_({})", "num": "({})", "den": "/({})"}
_AROUND |= {"rad": "√({})", "deg": "[{}]", "d": "({})"}
_NOTES = {"footnoteReference": "", "endnoteReference": "e"}
_LEFT_OUT = {"pPr", "rPr", "del", "moveFrom", "Fallback", "rt"}  # a Fallback repeats a text box


def read_docx(data: bytes, enough: int) -> Extract:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED:
            limit = MAX_UNPACKED // 2**20
            raise Unreadable(f"unpacks to more than {limit} MB. Attach a part of it, or its text.")
    document = _Document(docx.Document(io.BytesIO(data)))
    elements, texts = [*_within(document.body, "p", "tbl")], []
    for element in elements:
        if enough < 0:
            break
        texts.append(document.block(element))
        enough -= len(texts[-1])
    share = len(texts) / len(elements) if elements else 1
    text = "\n\n".join(filter(None, [*texts, *(document.notes() if share == 1 else ())]))
    if not text and document.body.find(f".//{qn('w:drawing')}") is not None:
        raise Unreadable(
            "has pictures but no text. Copy their words out with a text recognition (OCR) tool."
        )
    return Extract(text, share)


class _Document:
    def __init__(self, document: Any) -> None:
        self.body = document.element.body
        links = (link for link in document.part.rels.values() if not link.is_external)
        self._parts = {link.reltype.rpartition("/")[2]: link.target_part for link in links}
        self._styles = {_id(each, "styleId"): each for each in self._listed("styles", "style")}
        kinds = {_id(e, "abstractNumId"): e for e in self._listed("numbering", "abstractNum")}
        self._lists = {
            _id(each, "numId"): kinds.get(_value(each, "abstractNumId"))
            for each in self._listed("numbering", "num")
        }
        self._counts: dict[str, dict[int, int]] = {}

    def block(self, element: Any) -> str:
        if _name(element) == "tbl":
            return self._table(element)
        style = self._styles.get(_value(element, "pPr/pStyle"))
        mark, text = self._item_mark(element, style), _text(element).strip()
        if heading := re.fullmatch(r"title|heading (\d)", _value(style, "name").lower()):
            mark = "#" * int(heading[1] or 1) + " " + mark.lstrip()
        return text and mark + text

    def notes(self) -> Iterator[str]:
        for kind in ("footnote", "endnote"):
            for note in self._listed(f"{kind}s", kind):
                if text := _text(note).strip():
                    yield f"[^{_NOTES[kind + 'Reference']}{_id(note, 'id')}]: {text}"

    def _table(self, table: Any) -> str:
        rows = []
        for row in _within(table, "tr"):
            cells = []
            for cell in _within(row, "tc"):
                text = " ".join(map(self.block, _within(cell, "p", "tbl")))
                covered = min(int(_value(cell, "tcPr/gridSpan") or 1), 63) - 1
                cells += [" ".join(text.split()).replace("|", "\\|"), *[""] * covered]
            rows.append(cells)
        if not any(map(any, rows)):
            return ""
        rows.insert(1, ["---"] * len(rows[0]))
        return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)

    def _item_mark(self, paragraph: Any, style: Any) -> str:
        number = _value(paragraph, "pPr/numPr/numId") or _value(style, "pPr/numPr/numId")
        if (kind := self._lists.get(number)) is None:
            return ""
        depth = _value(paragraph, "pPr/numPr/ilvl") or _value(style, "pPr/numPr/ilvl") or "0"
        level = next((each for each in _within(kind, "lvl") if _id(each, "ilvl") == depth), None)
        indent = min(int(depth), 8)
        counts = {at: count for at, count in self._counts.get(number, {}).items() if at <= indent}
        counts[indent] = counts.get(indent, int(_value(level, "start") or 1) - 1) + 1
        self._counts[number] = counts
        if (shape := _value(level, "numFmt")) == "none":
            return ""
        return "   " * indent + ("- " if shape in ("bullet", "") else f"{counts[indent]}. ")

    def _listed(self, part: str, name: str) -> Iterator[Any]:
        if part in self._parts:
            yield from _within(parse_xml(self._parts[part].blob), name)


def _text(element: Any) -> str:
    if (name := _name(element)) == "t":
        return element.text or ""
    if name in _NOTES:
        return f"[^{_NOTES[name]}{_id(element, 'id')}]"
    inside = "".join(_text(child) for child in element if _name(child) not in _LEFT_OUT)
    return _AROUND.get(name, "{}").format(inside) if inside else _SIGNS.get(name, "")


def _within(element: Any, *names: str) -> Iterator[Any]:
    """The outermost elements of these names, in order."""
    for child in element:
        if _name(child) in names:
            yield child
        elif _name(child) not in _LEFT_OUT:
            yield from _within(child, *names)


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _id(element: Any, attribute: str) -> str:
    return str(element.get(qn(f"w:{attribute}")))


def _value(element: Any, path: str) -> str:
    steps = "/".join(qn(f"w:{step}") for step in path.split("/"))
    found = None if element is None else element.find(steps)
    return "" if found is None else str(found.get(qn("w:val"), ""))

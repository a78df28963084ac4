"""Changes latex2mathml's tree so that a browser sets it as TeX would.

A `role` asks for something that only CSS can draw.
"""

import itertools
import re
import unicodedata
from contextlib import suppress
from html import unescape
from xml.etree.ElementTree import Element

_ORDINARY = "∞∂∇∅′″°%…⋯⋮⋱.!/|‖∀∃¬△∠"  # no space goes around these
_WITH_LIMITS = {"lim", "max", "min", "sup", "inf"}


def typeset(tree: Element) -> None:
    for step in (_decode, _space, _arrange):
        for element in tree.iter():
            step(element)


def _decode(element: Element) -> None:
    text = unescape(element.text or "")
    if re.search(r"\\[A-Za-z]", text):
        raise ValueError(f"unknown command in {text}")
    if element.tag == "mtext":
        text = re.sub(r"\\([%$&#_{}\xa0])", r"\1", text).replace("\\,", "\u2009")
    elif text in ("\\{", "\\}", "\\|"):  # after \big
        text = text[1].replace("|", "‖")
    elif element.get("mathvariant", "normal") != "normal":
        variant = element.attrib.pop("mathvariant")
        text = "".join(_styled(character, variant) for character in text)
    element.text = text


def _styled(character: str, variant: str) -> str:
    """Bold, script and blackboard letters are drawn only as Unicode's own characters."""
    style = re.sub("(?<=BOLD)-|-(?=ITALIC)", " ", variant.upper())
    older = style.replace("FRAKTUR", "BLACK-LETTER")  # a few came before the full alphabets
    name = re.sub("LATIN |GREEK |LETTER ", "", unicodedata.name(character, ""))
    for candidate in (f"MATHEMATICAL {style} {name}", f"{older} {name}"):
        with suppress(KeyError):
            return unicodedata.lookup(candidate)
    return character


def _space(symbol: Element) -> None:
    if symbol.tag not in ("mi", "mo") or not (text := symbol.text):
        return
    if len(text) > 1:
        if text.isascii() and text.isalpha() and not symbol.get("mathvariant"):
            symbol.attrib.update(role="function", lspace="0", rspace="0")
    elif text in _ORDINARY and "true" not in symbol.attrib.values() and not symbol.get("minsize"):
        symbol.tag, symbol.attrib = "mi", {"mathvariant": "normal"}
    elif symbol.tag == "mi" and unicodedata.category(text) in ("Sm", "Po", "Ps", "Pe"):
        symbol.tag, symbol.attrib = "mo", {"stretchy": "false"}
    elif "Α" <= text <= "Ω":
        symbol.set("mathvariant", "normal")


def _arrange(element: Element) -> None:
    if element.tag == "msub" and element[0].text in _WITH_LIMITS:
        element.tag, element[0].tag = "munder", "mo"
        element[0].set("movablelimits", "true")
    elif element.tag == "msup" and element[1].text in ("′", "″"):
        element.tag = "mrow"  # the character is raised already
    elif element.tag in ("mover", "munder") and element[-1].tag == "mo":
        _accent(element, element[-1])
    elif "strike" in element.get("notation", ""):
        element.set("notation", "strike")
    elif element.tag == "mtable":
        _table(element)
    shown = (child for child in element if child.tag != "mspace")
    for before, sign in itertools.pairwise([Element("mo"), *shown]):
        if sign.text in ("−", "+") and before.tag == "mo" and before.text not in tuple(")]}⟩"):
            sign.set("form", "prefix")


def _accent(element: Element, mark: Element) -> None:
    is_over = element.tag == "mover"
    if mark.text == "―":
        element.tag, element.attrib = "mrow", {"role": "overline" if is_over else "underline"}
        element.remove(mark)
    elif is_over and mark.text in tuple("^~→¯˙¨ˇ˘"):
        element.set("accent", "true")
        if len([*element[0].iter("mi")]) == 1:
            mark.text = {"^": "ˆ", "~": "˜"}.get(str(mark.text), mark.text)
            mark.attrib.update(stretchy="false", role="arrow" if mark.text == "→" else "")


def _table(table: Element) -> None:
    if table.get("displaystyle"):
        table.set("role", "aligned")
    for row, line in zip(table[1:], table.get("rowlines", "").split(), strict=False):
        row.set("role", "" if line == "none" else "rule-above")
    for row in table:
        for cell, line in zip(row[1:], table.get("columnlines", "").split(), strict=False):
            cell.set("role", "" if line == "none" else "rule-before")

"""LaTeX to the MathML that browsers draw.

latex2mathml passes on whatever the LaTeX holds, links and styles too. So its tree is written out
afresh, and only the elements, attributes and values that are named here survive.
"""

import functools
import re
from html import escape
from xml.etree.ElementTree import Element

from modules.ui.prose.latex import prepared
from modules.ui.prose.typesetting import typeset

MAX_DEPTH = 60

_TEXTS = {"mi", "mn", "mo", "mtext"}
_GROUPS = {"mrow", "mstyle", "msqrt", "mphantom", "mspace", "mtable", "mtr", "mtd"}
_PAIRS = ("mfrac", "mroot", "msub", "msup", "munder", "mover")
_ARITY = {**dict.fromkeys(_PAIRS, 2), "msubsup": 3, "munderover": 3}
_LENGTH = r"0|[0-4]?\.\d{1,4}em|[0-4]em|\d\d?p[tx]"
_FLAGS = "accent accentunder displaystyle fence largeop movablelimits stretchy symmetric".split()
_ATTRIBUTES = {
    **dict.fromkeys(_FLAGS, "true|false"),
    **dict.fromkeys(("width", "lspace", "rspace", "minsize", "maxsize", "linethickness"), _LENGTH),
    "form": "prefix|infix|postfix",
    "scriptlevel": "[012]",
    "mathvariant": "normal",
    "mathcolor": "red|green|blue|orange|purple|teal|magenta|brown|gray",
}
# Chromium ignores these attributes, so they become classes for markdown.css.
_CLASSES = {
    "columnalign": "left|right",
    "notation": "box|strike",
    "mathvariant": "bold|italic|monospace",
    "role": "function|arrow|aligned|overline|underline|rule-above|rule-before",
}


@functools.lru_cache(maxsize=256)
def draw_formula(latex: str, is_block: bool) -> str | None:
    """None if it cannot be drawn as it was meant."""
    from latex2mathml.converter import convert_to_element  # reads a large table of symbols

    display = "block" if is_block else "inline"
    try:
        tree = convert_to_element(prepared(latex), display=display)
        typeset(tree)
        return f'<math display="{display}">{_written(tree[0], 0)}</math>'
    except Exception:  # it raises many kinds, which share no base
        return None


def _written(element: Element, depth: int) -> str:
    tag = element.tag if element.tag in _TEXTS | _GROUPS | _ARITY.keys() else "mrow"
    if depth > MAX_DEPTH or len(element) != _ARITY.get(tag, len(element)):
        raise ValueError(f"{tag} has the wrong parts")
    inside = "".join(_written(child, depth + 1) for child in element)
    if tag in _TEXTS and inside:
        tag = "mrow"  # a browser reads what is inside these as HTML
    elif tag in _TEXTS:
        inside = escape(element.text or "")
    attributes = [f' {name}="{value}"' for name, value in _allowed(element, _ATTRIBUTES)]
    if classes := [f"math-{value}" for _, value in _allowed(element, _CLASSES)]:
        attributes.append(f' class="{" ".join(classes)}"')
    return f"<{tag}{''.join(attributes)}>{inside}</{tag}>"


def _allowed(element: Element, patterns: dict[str, str]) -> list[tuple[str, str]]:
    named = (pair for pair in element.attrib.items() if pair[0] in patterns)
    return [(name, value) for name, value in named if re.fullmatch(patterns[name], value)]

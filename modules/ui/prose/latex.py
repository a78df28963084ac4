"""Rewrites LaTeX as models write it into the part that latex2mathml reads well."""

import re

MAX_CHARACTERS = 4_000

# Macros and \sideset repeat their arguments, so a few lines could fill the memory.
_REFUSED = re.compile(r"\\(?:def|newcommand|newenvironment|sideset)(?![A-Za-z])")
_ENVIRONMENTS = {
    **dict.fromkeys(("align", "aligned", "alignat", "alignedat", "eqnarray", "split"), "align*"),
    **dict.fromkeys(("gather", "gathered", "multline", "equation"), "displaylines"),
    "dcases": "cases",
}
_KNOWN = re.compile(r"align\*|displaylines|cases|array|(?:small|[pbBvV])?matrix")
_REWRITES = {
    r"\\label\{[^{}]*\}|\\nonumber|\\notag": "",
    r"(?<=\\\\)\[[-\d.]+[a-z]{2}\]": "",  # the gap under a row
    r"(?<=at\})\{\d\}|(?<=at\*\})\{\d\}": "",  # alignat's count of columns
    r"(?<=\d)%": r"\\%",  # it would start a comment
    r"(?<=\d)(?=(?:in|mm|cm|pt|em|ex|pc|bp|dd|cc|sp|mu)(?!\}))": "{}",  # "2ex + 1" is no length
    r"\^\s*\{\\circ\}|\^\\circ(?![A-Za-z])": "°",
    r"\\(?:dots[bcim]?)(?![A-Za-z])": r"\\ldots ",
    r"\\arg(?![A-Za-z])": r"\\operatorname{arg}",
    r"\\operatorname\*?\{arg\\?[, ]?(max|min)\}": r"\\arg\1 ",
    r"\\([RNZQC])(?![A-Za-z])(?<!\\\\.)": r"\\mathbb{\1}",
    r"@\{[^{}]*\}": "",  # the gap between an array's columns
    r"\\not\s*=": r"\\neq ",
    r"\\pmod\s*(\{[^{}]*\}|\w)": r"\\quad(\\text{mod }\1)",
    r"\\tag\{": r"\\qquad\\tag{",
}


def prepared(latex: str) -> str:
    """Raises ValueError for what latex2mathml would draw wrongly without complaint."""
    if len(latex) > MAX_CHARACTERS or _REFUSED.search(latex) or not _is_balanced(latex):
        raise ValueError(latex)
    latex = re.sub(r"\\text\{(?:[^{}]|\{[^{}]*\})*\}", _without_dollars, latex)
    for pattern, replacement in _REWRITES.items():
        latex = re.sub(pattern, replacement, latex)
    if "\\\\" in latex and not re.search(r"\\begin|\\substack", latex):
        name = "aligned" if "&" in latex else "gathered"
        latex = f"\\begin{{{name}}}{{}}{latex}\\end{{{name}}}"
    return re.sub(r"\\(begin|end)\s*\{(\w+)\*?\}", _environment, latex)


def _without_dollars(text: re.Match[str]) -> str:
    """A formula within \\text{} is lifted out of it."""
    return re.sub(r"(?<!\\)\$([^$]+)\$", r"}\1\\text{", text[0])


def _environment(found: re.Match[str]) -> str:
    name = _ENVIRONMENTS.get(found[2], found[2])
    if not _KNOWN.fullmatch(name):
        raise ValueError(name)
    left, right = "{", "}"  # in a group, its brackets fit it and not the whole line
    if bar := {"vmatrix": "|", "Vmatrix": "\\|"}.get(name):
        name, left, right = "matrix", f"\\left{bar}", f"\\right{bar}"
    if found[1] == "end":
        return f"\\end{{{name}}}{right}"
    guard = "" if name == "array" else "\\hspace{0em}"  # or a first "[" is read as an alignment
    return f"{left}\\begin{{{name}}}{guard}"


def _is_balanced(latex: str) -> bool:
    depth = 0
    for mark in re.findall(r"\\.|[{}]", latex):
        if (depth := depth + (mark == "{") - (mark == "}")) < 0:
            return False
    return depth == 0

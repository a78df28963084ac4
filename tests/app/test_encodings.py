"""Text names its encoding, since the default is not UTF-8 on Windows.

Ruff checks only the calls on what it knows to be a path, and no subprocesses.
"""

import ast

from modules.paths import ROOT


def uses_the_default(call):
    options = {each.arg for each in call.keywords}
    method = getattr(call.func, "attr", None)
    is_bare = (method, len(call.args)) in (("read_text", 0), ("write_text", 1))
    is_piped = method in ("run", "Popen", "check_output") and "text" in options
    return (is_bare or is_piped) and "encoding" not in options


def test_no_text_is_read_or_written_in_the_default_encoding():
    found = [
        f"{file.relative_to(ROOT)}:{node.lineno}"
        for part in ("modules", "loaders", "extensions", "requirements")
        for file in (ROOT / part).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and uses_the_default(node)
    ]
    assert found == []

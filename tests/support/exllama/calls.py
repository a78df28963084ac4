"""Checks code's use of a library against the library's source, without running either.

mypy does most of it, on the library's classes and signatures with `**kwargs` taken out, since
that would swallow a misspelt keyword. Keys of dictionaries and compiled functions are looked up.
"""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

from modules.environments.environment import digest
from modules.locks import locked
from modules.paths import ROOT, cache_folder

KINDS = re.compile(r"\[(attr-defined|call-arg|union-attr|override)\]$|to \"CursorEngine\"")
EXTENSIONS = ("ext_c", "exllamav3_ext")
V1_FILES = ("model.py", "cuda_ext.py")


def misuses(loader, source, files):
    """Each as "file:line: what". `files` are Python files with different names."""
    paths = [source / name for name in V1_FILES] if loader == "exllama" else source.rglob("*.py")
    library = {path.relative_to(source): path.read_text("utf-8") for path in paths}
    text = "\n".join(library.values())
    compiled = "".join(path.read_text("utf-8") for path in source.glob("*/*_ext/*bindings.cpp"))
    found = _type_errors(loader, library, files)
    for file in files:
        for line, problem in _unknown_names(file, text, compiled):
            found.append(f"{file.name}:{line}: {problem}")
    return found


def _type_errors(loader, library, files):
    key = digest(sorted(library.items()), inspect.getsource(_strict))
    folder = cache_folder() / "test-sources" / f"{loader}-signatures-{key}"
    options = ["--no-site-packages", "--follow-imports=silent", "--check-untyped-defs"]
    command = [sys.executable, "-m", "mypy", "--config-file=", *options, *map(str, files)]
    with locked(Path(f"{folder}.lock"), lambda: None):
        for path, text in library.items():
            if not (copy := folder / path).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.with_suffix(".part").write_text(_strict(text), "utf-8")
                copy.with_suffix(".part").replace(copy)
        variables = os.environ | {"MYPYPATH": f"{folder}{os.pathsep}{ROOT}"}
        run = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert "(checked " in run.stdout or "Success" in run.stdout, run.stdout + run.stderr
    lost = re.compile(rf'module named "({loader}\b|model"|cuda_ext")')
    errors = (line for line in run.stdout.splitlines() if KINDS.search(line) or lost.search(line))
    return [re.sub(r"^.*?([^/\\]+\.py:)", r"\1", line) for line in errors]


def _strict(text):
    """Without what would hide a mistake from mypy."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(args=arguments, decorator_list=decorators):
                arguments.kwarg = None
                decorators[:] = [each for each in decorators if "torch" not in ast.unparse(each)]
            case ast.Assign([ast.Attribute()], ast.Constant(None)):
                node.value = ast.Name("unknown")  # or code that finds it set is "unreachable"
    return ast.unparse(tree)


def _unknown_names(file, library, compiled):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        match node:
            case ast.Assign([ast.Name("params")], ast.Dict(keys)):
                for key in keys:
                    if not re.search(rf'params(\.get\(|\[|, )"{key.value}"', library):
                        yield key.lineno, f"nothing reads params[{key.value!r}]"
            case ast.AnnAssign(ast.Name(name), _, ast.Dict(keys)) if name.endswith("options"):
                for key in keys:  # keywords that the library hands on
                    if not re.search(rf"^ +{key.value}: ", library, re.MULTILINE):
                        yield key.lineno, f"no function takes {key.value}"
            case ast.Attribute(ast.Name(module), name) if module in EXTENSIONS:
                if f'm.def("{name}"' not in compiled:
                    yield node.lineno, f"the extension has no {name}"

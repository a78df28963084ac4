"""Imports a text-generation-webui script as that app does: as `extensions.NAME.script`.

Scripts name their files from that app's root, which is its working directory. Ours can be
anywhere, and all threads share it, so such paths are made absolute as the source is compiled.
"""

import ast
import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from modules.files import decode_text


def import_script(folder: Path) -> ModuleType:
    """Afresh, with every file of its own."""
    finder = _Finder(folder)
    for other in [each for each in sys.meta_path if isinstance(each, _Finder)]:
        if other.package == finder.package:
            sys.meta_path.remove(other)
    for name in [*filter(finder.owns, [*sys.modules])]:
        del sys.modules[name]
    sys.meta_path.insert(0, finder)  # it stays, for the imports that functions make later
    importlib.invalidate_caches()
    return importlib.import_module(f"{finder.package}.script")


class _Finder:
    def __init__(self, folder: Path) -> None:
        self._folder, self.package = folder, f"extensions.{folder.name.replace('.', '_')}"

    def owns(self, name: str) -> bool:
        return f"{name}.".startswith(f"{self.package}.")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self.owns(name):
            return None
        if name == self.package:
            first = self._folder / "__init__.py"
            loader = _Loader(name, str(first), self._folder) if first.is_file() else None
            package = ModuleSpec(name, loader, origin=str(first), is_package=True)
            package.has_location = bool(loader)
            package.submodule_search_locations = [str(self._folder)]
            return package
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._folder)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, folder: Path) -> None:
        super().__init__(name, path)
        self._folder = folder

    def get_code(self, fullname: str) -> CodeType:
        """Never from cached bytecode, which would hold where the folder used to be."""
        tree = ast.parse(decode_text(self.get_data(self.path)), self.path)
        own = rf"(\.[/\\])?(user_data[/\\])?extensions[/\\]{re.escape(self._folder.name)}"
        for node in _path_starts(tree):
            if found := re.match(rf"{own}(?=[/\\]|\Z)", text := str(node.value)):
                node.value = self._folder.as_posix() + text[found.end() :]
        return compile(tree, self.path, "exec", dont_inherit=True)


def _path_starts(tree: ast.Module) -> Iterator[ast.Constant]:
    """The texts that could begin a path: not those that are joined on to something."""
    joined: set[ast.AST] = set()
    for node in ast.walk(tree):  # parents come first
        match node:
            case ast.JoinedStr([_, *rest]):
                joined.update(rest)
            case ast.BinOp(_, ast.Add(), right):
                joined.update([right, *getattr(right, "values", ())])
            case ast.Constant(str()) if node not in joined:
                yield node

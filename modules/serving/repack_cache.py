"""Keeps one GGUF copy of each repacked folder, remade when the folder or the converter changes."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress, Repack
from modules.library.gguf_header import read_gguf_header
from modules.library.inspection import Model
from modules.locks import locked
from modules.progress import Report, format_size

CONVERTER_VERSION = 1  # raise it when loaders/repack writes anything differently


class RepackCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def gguf_for(
        self, model: Model, write: Callable[[Repack, Report], None], report: Report
    ) -> Path:
        source = model.path.resolve()
        files = [(file.name, file.stat()) for file in sorted(source.iterdir()) if file.is_file()]
        stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files if name[0] != "."]
        stem = _digest(str(source))
        target = self._folder / f"{stem}-{_digest(CONVERTER_VERSION, stamps)}.gguf"
        waiting = Progress("Waiting for another Loadstone to repack this model")
        with locked(self._folder / f"{stem}.lock", lambda: report(waiting)):
            if not _is_whole(target):
                for outdated in self._folder.glob(f"{stem}-*"):
                    outdated.unlink()
                self._check_space(model.size)
                partial = target.with_suffix(".partial")
                try:
                    write(Repack(str(source), str(partial)), report)
                    partial.replace(target)
                finally:
                    partial.unlink(missing_ok=True)
        return target

    def _check_space(self, needed: int) -> None:
        if needed > (free := shutil.disk_usage(self._folder).free):
            raise LoadstoneError(
                f"Its GGUF copy needs {format_size(needed)}, and {self._folder} has "
                f"{format_size(free)} free.",
                "repack_refused",
            )


def _is_whole(gguf: Path) -> bool:
    try:
        read_gguf_header(gguf)
    except (LoadstoneError, FileNotFoundError):
        return False
    return True


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

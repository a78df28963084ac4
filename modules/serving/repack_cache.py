"""Keeps one GGUF copy of each repacked folder, remade when the folder or the converter changes."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress, Repack
from modules.library.gguf_header import read_gguf_header
from modules.library.inspection import Model, fingerprint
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
        stem = _stem(source)
        target = self._folder / f"{stem}-{fingerprint(model)}-{CONVERTER_VERSION}.gguf"
        waiting = Progress("Waiting for another Loadstone to repack this model")
        with locked(self._folder / f"{stem}.lock", lambda: report(waiting)):
            if not _is_whole(target):
                self.remove(source)
                self._check_space(model.size)
                partial = target.with_suffix(".partial")
                try:
                    write(Repack(str(source), str(partial)), report)
                    partial.replace(target)
                finally:
                    partial.unlink(missing_ok=True)
        return target

    def remove(self, source: Path) -> None:
        for copy in self._folder.glob(f"{_stem(source)}-*"):
            copy.unlink()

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


def _stem(source: Path) -> str:
    return hashlib.sha256(ascii(str(source)).encode()).hexdigest()[:16]

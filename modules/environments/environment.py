"""One environment on disk. It counts as installed once it has a record, which is written last."""

import dataclasses
import hashlib
import json
import os
import platform
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modules.environments.entrance import python_in
from modules.files import write_whole
from modules.paths import ROOT

PLATFORM = f"{sys.platform} {platform.machine()}"


@dataclass(frozen=True)
class Record:
    build: str
    time: float
    platform: str = PLATFORM
    is_fallback: bool = False
    cpu_features: list[str] = field(default_factory=list)  # that its compiled code may use
    versions: dict[str, str] = field(default_factory=dict)
    torch: str = ""  # the name of the environment that lends it
    lacks: str = ""  # why its extra packages are missing
    python: str = ""  # with `source`, a user's own installation
    source: str = ""


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def record(self) -> Record | None:
        try:
            values = json.loads((self.folder / "installed.json").read_bytes())
            # The cache is shared with later versions, which may record more.
            record = Record(**{k: v for k, v in values.items() if k in Record.__annotations__})
        except (OSError, ValueError, TypeError, AttributeError):
            return None
        has_torch = not record.torch or Environment(self.folder.with_name(record.torch)).record
        parts = (record.python or self._own_python, record.source or self.folder)
        return record if has_torch and all(map(os.path.exists, parts)) else None

    @property
    def python(self) -> Path:
        record = self.record
        return Path(record.python) if record and record.python else self._own_python

    @property
    def packages(self) -> Path:
        return next(self.folder.glob("lib/*/site-packages"), self.folder / "Lib/site-packages")

    @property
    def log(self) -> Path:
        """Beside the folder, so that it outlives a failed install."""
        return Path(f"{self.folder}.log")

    @property
    def lock(self) -> Path:
        """Held to install or remove it, and shared by the workers that run in it."""
        return Path(f"{self.folder}.lock")

    @property
    def is_started(self) -> bool:
        return (self.folder / "started").exists()

    @property
    def aside(self) -> Path:
        """Marks one that was made for a lock, which is used only by name."""
        return Path(f"{self.folder}.aside")

    @property
    def _own_python(self) -> Path:
        return python_in(self.folder)

    def command(self, code: str, record: Record | None = None) -> list[str]:
        """Runs `code` with `loaders` on the path. -I keeps the app's packages off it."""
        record = record or self.record
        start = "import sys; sys.path[:0] = sys.argv[1:]; del sys.argv[1:]\n"
        options = ["-I", "-X", "utf8", "-c", start + code, str(ROOT)]
        if record and record.source:  # -B writes no bytecode into the user's folder
            return [record.python, "-B", *options, record.source]
        return [str(self._own_python), *options]

    def variables(self, python: Path | None = None) -> dict[str, str]:
        """Kernels that compile on first use find their tools, and go when the environment goes."""
        programs = (python or self.python).parent
        return {
            "PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', '')}",
            "TORCH_EXTENSIONS_DIR": str(self.folder / "kernels"),
        }

    def versions(self) -> dict[str, str]:
        """Of every package in it, and in the environment that lends it torch."""
        if not (record := self.record):
            return {}
        homes = [self, Environment(self.folder.with_name(record.torch))] if record.torch else [self]
        found = (path.stem for home in homes for path in home.packages.glob("*.dist-info"))
        pairs = (name.lower().rpartition("-")[::2] for name in found)
        versions = {name.replace("_", "-"): version for name, version in pairs}
        return dict(sorted((versions | record.versions).items()))

    def finish(self, record: Record) -> None:
        write_json(self.folder / "installed.json", dataclasses.asdict(record))

    def delete(self) -> None:
        """The record goes first, so that what is left of a cut deletion never counts."""
        for marker in ("installed.json", "started"):
            (self.folder / marker).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=1).encode())
    with suppress(OSError):  # some drives have no modes
        path.chmod(0o644)  # a cache may be filled by one user and used by another, as in an image


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]

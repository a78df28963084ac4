"""Runs an environment's Python and pip, with the output kept in a log."""

import os
import queue
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from loaders.registry import Build
from modules.environments.environment import Environment
from modules.environments.output import advanced, failure, is_fetch
from modules.progress import Report

PULSE_SECONDS = 0.25  # a silent step still reports, and so can be cancelled
TETHER = Path(__file__).with_name("tether.py")


@dataclass(frozen=True)
class Runner:
    environment: Environment
    report: Report
    build: Build
    python: Path | None = None  # if not the environment's own

    def create(self, stage: str) -> None:
        """An environment with only pip, which takes seconds to install and far less to copy."""
        venv = sys.executable, "-I", "-m", "venv", self.environment.folder
        if not (parts := _own_pip()):
            self.run(stage, *venv)
            return
        self.run(stage, *venv, "--without-pip")
        for part in parts:
            shutil.copytree(part, self.environment.packages / part.name, dirs_exist_ok=True)

    def install(
        self,
        stage: str,
        pins: Sequence[str],
        *options: str,
        constraints: Sequence[str] | None = None,
    ) -> None:
        """Without `constraints`, nothing is installed but the pins."""
        wanted, held = (self.environment.folder / name for name in ("pins.txt", "constraints.txt"))
        wanted.write_text("\n".join(pins), encoding="utf-8")
        if constraints is None:
            self.pip(stage, "install", "--no-deps", "-r", wanted, *options, steps=len(pins))
        else:
            held.write_text("\n".join(constraints), encoding="utf-8")
            self.pip(stage, "install", "-r", wanted, "-c", held, *options)

    def pip(self, stage: str, *arguments: str | Path, steps: int = 0) -> None:
        pip = (self.environment.python, "-I", "-X", "utf8", "-u", "-m", "pip")
        self.run(stage, *pip, "--disable-pip-version-check", "--no-input", *arguments, steps=steps)

    def run(self, stage: str, *command: str | Path, steps: int = 0) -> str:
        """Returns the output."""
        self.report(progress := Progress(stage))
        lines, fetched = [], 0
        with self.environment.log.open("a", encoding="utf-8", errors="replace") as log:
            shown = ("CODE" if "\n" in str(word) else word for word in command)
            print(f"\n# {stage}\n$", *shown, file=log, flush=True)
            with self._start(command) as child:
                try:
                    for line in _lines(child):
                        if line:
                            print(line, end="", file=log, flush=True)
                            lines.append(line)
                            fetched += is_fetch(line)
                        progress = advanced(progress, line, fetched / steps if steps else None)
                        self.report(progress)
                finally:
                    assert child.stdin
                    child.stdin.close()  # which ends all that still runs
        if child.returncode:
            raise failure(stage, child.returncode, lines, self.environment.log)
        return "".join(lines)

    def _start(self, command: Sequence[str | Path]) -> "subprocess.Popen[str]":
        variables = {
            "CMAKE_BUILD_PARALLEL_LEVEL": str(min(os.cpu_count() or 1, 16)),
            **os.environ,
            **self.environment.variables(self.python),
            **dict(self.build.variables),
            "PIP_USER": "0",
        }
        return subprocess.Popen(
            [sys.executable, "-I", "-S", TETHER, *command],
            env=variables,
            process_group=0,  # so that it outlives a kill of the app's group
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )


def check_reachable(index: str) -> None:
    """pip would spend minutes retrying an index that is not there."""
    import ssl  # these are slow to import, and needed only while installing
    import urllib.request

    try:
        urllib.request.urlopen(f"{index}/", timeout=5).close()
    except OSError as error:
        cause = getattr(error, "reason", error)
        if not isinstance(cause, ssl.SSLCertVerificationError):  # pip has its own certificates
            message = f"The prebuilt packages at {index} cannot be reached ({cause})."
            raise LoadstoneError(message, "install_failed") from error


def _own_pip() -> list[Path]:
    """Its folders, if this is a virtual environment. A system's pip may not work elsewhere."""
    packages = Path(sysconfig.get_path("purelib"))
    found = list(packages.glob("pip-*.dist-info")) if sys.prefix != sys.base_prefix else []
    return found and [packages / "pip", *found]


def _lines(child: "subprocess.Popen[str]") -> Iterator[str]:
    """Its output, with an empty line for each pause."""
    arrived: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def read() -> None:
        with suppress(ValueError):  # the pipe was closed
            for line in child.stdout or ():
                arrived.put(line)
        arrived.put(None)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            if (line := arrived.get(timeout=PULSE_SECONDS)) is None:
                return
        except queue.Empty:
            line = ""
        yield line

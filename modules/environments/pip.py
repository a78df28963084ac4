"""Runs an environment's Python and pip, with the output kept in a log."""

import os
import queue
import re
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from loaders.registry import Build
from modules.environments.environment import Environment
from modules.progress import Report

PULSE_SECONDS = 0.25  # a silent step still reports, and so can be cancelled
FETCHING_SHARE = 0.6  # of an install's bar; pip says nothing while it unpacks
_STOPPED = (-1, -2, -9, -15, 0xC000013A)  # signals, and Ctrl+C on Windows
_COMPILED = re.compile(r"\s*\[(\d+)/(\d+)\]")
_FETCHED = re.compile(r"(?:Collecting|Processing|Ignoring|Requirement already satisfied:) ")
_DOWNLOAD = re.compile(r"\s*Downloading (?:\S*/)?([\w.]+)\S* \((.*)\)")
_CAUSE = re.compile(r"\berror\b:|ensurepip is not|No space left", re.IGNORECASE)


@dataclass(frozen=True)
class Runner:
    environment: Environment
    report: Report
    build: Build
    python: Path | None = None  # if not the environment's own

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
        options = ("-I", "-u", "-m", "pip", "--disable-pip-version-check", "--no-input")
        self.run(stage, self.environment.python, *options, *arguments, steps=steps)

    def run(self, stage: str, *command: str | Path, steps: int = 0) -> str:
        """Returns the output."""
        self.report(progress := Progress(stage))
        lines, fetched = [], 0
        with self.environment.log.open("a", encoding="utf-8") as log, self._start(command) as child:
            shown = ("CODE" if "\n" in str(word) else word for word in command)
            print(f"\n# {stage}\n$", *shown, file=log, flush=True)
            try:
                for line in _lines(child):
                    if line:
                        print(line, end="", file=log, flush=True)
                        lines.append(line)
                        fetched += bool(_FETCHED.match(line))
                    progress = _advanced(progress, line, fetched / steps if steps else None)
                    self.report(progress)
            except BaseException:
                _stop(child)
                raise
        if child.returncode:
            raise self._failure(stage, child.returncode, lines)
        return "".join(lines)

    def _failure(self, stage: str, status: int, lines: list[str]) -> LoadstoneError:
        causes = [line.strip() for line in lines if _CAUSE.search(line) or "Error: " in line]
        cause = causes[0][:300].rstrip(".") if causes else f"exit status {status}"
        if "from versions: none" in cause and any("Retrying (" in line for line in lines):
            cause = "the package index cannot be reached, so check the network"
        # Being stopped from outside says nothing about whether the step can work.
        was_stopped = status in _STOPPED or "Operation cancelled by user" in "".join(lines[-30:])
        message = f"{stage} failed: {cause} (the log is {self.environment.log})."
        return LoadstoneError(message, "install_interrupted" if was_stopped else "install_failed")

    def _start(self, command: Sequence[str | Path]) -> "subprocess.Popen[str]":
        variables = {
            "CMAKE_BUILD_PARALLEL_LEVEL": str(min(os.cpu_count() or 1, 16)),
            **os.environ,
            **self.environment.variables(self.python),
            **dict(self.build.variables),
            "PIP_USER": "0",
        }
        return subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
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


def _stop(child: "subprocess.Popen[str]") -> None:
    """Also ends the compilers that it started."""
    with suppress(ImportError):  # before the app is installed, Ctrl+C reaches them itself
        import psutil

        with suppress(psutil.Error):
            parent = psutil.Process(child.pid)
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.Error):
                    process.kill()
    child.kill()


def _advanced(progress: Progress, line: str, fetched: float | None) -> Progress:
    stage, share = progress.stage, fetched and min(fetched, 1) * FETCHING_SHARE
    if compiled := _COMPILED.match(line):
        return Progress(stage, int(compiled[1]) / int(compiled[2]))
    if download := _DOWNLOAD.match(line):
        return Progress(stage, share, f"fetching {download[1]}, {download[2]}")
    if _FETCHED.match(line):
        return Progress(stage, share, "fetching")
    if line.startswith("Installing collected"):
        return Progress(stage, share, "unpacking")
    return progress

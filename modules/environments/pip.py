"""Runs an environment's Python and pip, with the output kept in a log."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.progress import Report

_COMPILED = re.compile(r"\s*\[(\d+)/(\d+)\]")
_FETCHED = re.compile(r"(?:Collecting|Requirement already satisfied:) ([\w.-]+)")
_CAUSE = re.compile(r"\berror\b:|ensurepip is not|No space left", re.IGNORECASE)


@dataclass(frozen=True)
class Runner:
    python: Path
    log: Path
    report: Report

    def pip(self, stage: str, *arguments: str | Path) -> None:
        options = ("--disable-pip-version-check", "--no-input")
        self.run(stage, self.python, "-I", "-m", "pip", *options, *arguments)

    def run(self, stage: str, *command: str | Path) -> None:
        self.report(Progress(stage))
        variables = {
            "CMAKE_BUILD_PARALLEL_LEVEL": str(min(os.cpu_count() or 1, 16)),
            **os.environ,
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ.get('PATH', '')}",
            "PIP_USER": "0",
        }
        causes = []
        with (
            self.log.open("a", encoding="utf-8") as log,
            subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            ) as process,
        ):
            print("$", *command, file=log)
            for line in process.stdout or ():
                print(line, end="", file=log, flush=True)
                if _CAUSE.search(line) or "Error: " in line:
                    causes.append(line.strip()[:300])
                if progress := _progress(stage, line):
                    self.report(progress)
        if process.returncode:
            cause = causes[0] if causes else f"exit status {process.returncode}"
            # A signal says nothing about whether the step can work.
            code = "install_failed" if process.returncode > 0 else "install_interrupted"
            raise LoadstoneError(f"{stage} failed: {cause} (the log is {self.log}).", code)


def _progress(stage: str, line: str) -> Progress | None:
    if compiled := _COMPILED.match(line):
        return Progress(stage, int(compiled[1]) / int(compiled[2]))
    if fetched := _FETCHED.match(line):
        return Progress(stage, detail=f"(fetching {fetched[1]})")
    if line.startswith("Installing collected"):
        return Progress(stage, detail="(unpacking)")
    return None

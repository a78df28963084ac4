"""Reports slow work, and draws it on a terminal. Standard library only."""

import shutil
import sys
import threading
from collections.abc import Callable

from loaders.errors import LoadstoneError
from loaders.protocol import Progress

# Slow work calls this often. It may raise `Cancelled` to stop the work.
Report = Callable[[Progress], None]

BAR_WIDTH = 24


class Cancelled(LoadstoneError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} was cancelled.", "cancelled")


def format_size(size: float) -> str:
    mib = max(size / 2**20, 1 if size else 0)  # "0 MiB" would say that there is nothing
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{mib:.0f} MiB"


class TerminalProgress:
    """A bar on stderr that redraws itself. In a log it prints a line for every fifth."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: object = None
        self._drawn = 0
        self._notice = ""

    def __enter__(self) -> "TerminalProgress":
        return self

    def __exit__(self, *_: object) -> None:
        self.say("")

    def __call__(self, progress: Progress) -> None:
        if progress.notice != self._notice:
            self._notice = progress.notice
            self.say(progress.notice)
        live, fraction = sys.stderr.isatty(), progress.fraction
        step = (
            progress.stage,
            int((fraction or 0) * (200 if live else 5)),
            live and progress.detail,
        )
        with self._lock:
            if step == self._last:
                return
            self._last, line = step, progress.stage
            if fraction is not None:
                line += f" [{'#' * int(fraction * BAR_WIDTH):-<{BAR_WIDTH}}] {fraction:4.0%}"
            line = f"{line} {progress.detail}".rstrip()
            if live:
                line = line[: shutil.get_terminal_size().columns - 1]
                print(f"\r{line:<{self._drawn}}", end="", file=sys.stderr, flush=True)
                self._drawn = len(line)
            else:
                print(line, file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        """Clears the bar and prints a line that stays."""
        with self._lock:
            if self._drawn:
                print(f"\r{'':<{self._drawn}}\r", end="", file=sys.stderr, flush=True)
                self._drawn = 0
            if text:
                print(text, file=sys.stderr, flush=True)

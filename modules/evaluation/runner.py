"""Runs the page's measurements in the background, one at a time, since two would spoil each other.

A command needs no runner: it passes its own progress bar, and Ctrl+C unwinds it.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.progress import Cancelled, Report
from modules.serving.loaded import Loaded
from modules.serving.manager import ModelManager

WATCH_SECONDS = 0.1


@dataclass
class Task:
    """What slow work is given: where to report, and whether it is still wanted."""

    title: str = ""
    show: Report = lambda _: None
    progress: Progress = field(default_factory=lambda: Progress("Starting"))
    problem: str = ""
    is_cancelled: bool = False
    ended: threading.Event = field(default_factory=threading.Event)

    def report(self, progress: Progress) -> None:
        self.check()
        self.progress = progress
        self.show(progress)

    def check(self) -> None:
        if self.is_cancelled:
            raise Cancelled("The measurement")


class Runner:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, Task] = {}

    @property
    def running(self) -> Task | None:
        return next((each for each in [*self._latest.values()] if not each.ended.is_set()), None)

    def latest(self, kind: str) -> Task | None:
        return self._latest.get(kind)

    def start(self, kind: str, title: str, work: Callable[[Task], object]) -> Task:
        with self._lock:
            if running := self.running:
                raise LoadstoneError(f"{running.title} is under way. Wait for it, or cancel it.")
            self._latest[kind] = task = Task(title)
        threading.Thread(target=_run, args=(task, work), daemon=True).start()
        return task

    def cancel(self) -> None:
        if task := self.running:
            task.is_cancelled = True


@contextmanager
def fresh_worker(
    manager: ModelManager, model: Model, options: Options, task: Task, report: Report | None = None
) -> Iterator[Loaded]:
    """Cancelling the task ends the worker at once, whatever it is doing, and raises `Cancelled`."""
    left = threading.Event()

    def watch(loaded: Loaded) -> None:
        while not left.wait(WATCH_SECONDS):
            if task.is_cancelled:
                loaded.backend.close()
                return

    try:
        with manager.private(
            model, options, report or task.report, lambda: task.is_cancelled
        ) as it:
            threading.Thread(target=watch, args=(it,), daemon=True).start()
            yield it
    except LoadstoneError:
        task.check()
        raise
    finally:
        left.set()


def _run(task: Task, work: Callable[[Task], object]) -> None:
    try:
        work(task)
    except Cancelled:
        task.is_cancelled = True
    except Exception as error:
        if not isinstance(error, (LoadstoneError, OSError)):
            logging.exception("The measurement failed")
        task.problem = str(error) or repr(error)
    finally:
        task.ended.set()

"""Installs and upgrades that run in the background, so that the app stays usable meanwhile."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.environments.pip import PULSE_SECONDS
from modules.environments.shelf import Shelf
from modules.progress import Cancelled, Report


@dataclass
class Install:
    progress: Progress
    problem: str = ""
    passed_over: list[str] = field(default_factory=list)  # why a better build was not taken
    is_cancelled: bool = False
    ended: threading.Event = field(default_factory=threading.Event)


class Installs:
    def __init__(self, shelves: Mapping[str, Shelf]) -> None:
        self._shelves = shelves
        self._lock = threading.Lock()
        self._latest: dict[str, Install] = {}
        self._is_closed = False

    def latest(self, loader: str) -> Install | None:
        return self._latest.get(loader)

    def running(self, loader: str) -> Install | None:
        install = self._latest.get(loader)
        return install if install and not install.ended.is_set() else None

    def start(self, loader: str, action: str = "") -> Install:
        """Or returns the one that is running. An `action`, install or upgrade, is the user's."""
        shelf = self._shelves[loader]
        with self._lock:
            if running := self.running(loader):
                return running
            stage = f"Installing {loader}{shelf.about}"
            self._latest[loader] = install = Install(Progress(stage), is_cancelled=self._is_closed)
        install_it = partial(shelf.install, asked=bool(action))
        work = shelf.offer_upgrade if action == "upgrade" else install_it
        threading.Thread(target=_run, args=(install, work), daemon=True).start()
        return install

    def start_usual(self, say: Callable[[str], None]) -> None:
        """Those that install themselves, one after another."""

        def run() -> None:
            for loader, shelf in list(self._shelves.items()):
                if shelf.is_due and not self.latest(loader):
                    say(f"Installing {loader} in the background{shelf.about}.")
                    (install := self.start(loader)).ended.wait()
                    if not install.is_cancelled:
                        say(outcome(shelf, install))

        threading.Thread(target=run, daemon=True).start()

    def wait_for(self, loader: str, report: Report) -> Install:
        """If `report` raises, the waiting ends and the install goes on."""
        report(Progress(f"Installing {loader}{self._shelves[loader].about}"))
        install = self.start(loader)
        while not install.ended.wait(PULSE_SECONDS):
            report(install.progress)
        if install.is_cancelled:
            raise Cancelled(f"Installing {loader}")
        return install

    def cancel(self, loader: str) -> None:
        if install := self.running(loader):
            install.is_cancelled = True

    def close(self) -> None:
        """Leaves no pip or compiler behind. The next start resumes their work."""
        with self._lock:
            self._is_closed = True
        for loader, install in list(self._latest.items()):
            self.cancel(loader)
            install.ended.wait(10)


def outcome(shelf: Shelf, install: Install) -> str:
    record = shelf.current and shelf.current.record
    if install.problem or not record:
        return f"{shelf.spec.id} could not be installed. {install.problem}"
    lines = [f"Installed {shelf.spec.id} ({record.build}).", *install.passed_over, record.lacks]
    return " ".join(filter(None, lines))


def _run(install: Install, work: Callable[[Report], list[str]]) -> None:
    def report(progress: Progress) -> None:
        if install.is_cancelled:
            raise Cancelled("The install")
        install.progress = progress

    try:
        install.passed_over = work(report)
    except Cancelled:
        pass
    except Exception as error:
        if not isinstance(error, (LoadstoneError, OSError)):
            logging.exception("The install failed")
        install.problem = str(error) or repr(error)
    finally:
        install.ended.set()

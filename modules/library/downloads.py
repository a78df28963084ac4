"""Downloads that run in the background. They belong to the server, so a page may come and go."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.library.address import Address
from modules.progress import Cancelled, Report


@dataclass
class Download:
    address: Address
    state: str = "running"  # then done, cancelled or failed
    progress: Progress = field(default_factory=lambda: Progress("Starting"))
    message: str = ""
    path: Path | None = None
    stop: threading.Event = field(default_factory=threading.Event)


class Downloads:
    def __init__(self, fetch: Callable[[Address, Report], Path]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._all: dict[Address, Download] = {}

    def all(self) -> list[Download]:
        with self._lock:
            return list(reversed(self._all.values()))

    def start(self, address: Address, then: Callable[[Path], None] | None = None) -> None:
        with self._lock:
            if address in self._all and self._all[address].state == "running":
                return
            self._all.pop(address, None)
            download = self._all[address] = Download(address)
        threading.Thread(target=self._run, args=(download, then), daemon=True).start()

    def cancel(self, address: Address) -> None:
        """What has arrived is kept, so starting again resumes."""
        if download := self._all.get(address):
            download.stop.set()

    def _run(self, download: Download, then: Callable[[Path], None] | None) -> None:
        def report(progress: Progress) -> None:
            if download.stop.is_set():
                raise Cancelled("The download")
            download.progress = progress

        try:
            download.path = self._fetch(download.address, report)
            if then:
                then(download.path)
            download.state = "done"
        except Cancelled:
            download.state = "cancelled"
        except Exception as error:
            if not isinstance(error, LoadstoneError):
                logging.exception("The download failed")
            download.message, download.state = str(error), "failed"

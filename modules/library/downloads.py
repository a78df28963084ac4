"""The queue of downloads. It belongs to the server, so it outlasts a page, and a restart."""

import dataclasses
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.library.address import Address
from modules.progress import Cancelled, Report
from modules.storage.records import Records

ACTIVE = ("queued", "running")


@dataclass
class Download:
    address: Address
    state: str = "queued"  # then running, paused, failed, cancelled or done
    progress: Progress = field(default_factory=lambda: Progress("Waiting for its turn"))
    message: str = ""
    path: Path | None = None
    then: Callable[[Path], None] | None = None


class Downloads:
    """One runs at a time: two would share the same line, and each count on the same free disk."""

    def __init__(
        self,
        fetch: Callable[[Address, Report], Path],
        discard: Callable[[Address], None],
        unfinished: Records,
    ) -> None:
        self._fetch, self._discard, self._unfinished = fetch, discard, unfinished
        self._lock = threading.RLock()
        self._running: Download | None = None
        # A start does not go on the network unasked.
        earlier = (Address(**fields) for fields in unfinished.values())
        self._all = {address: Download(address, "paused") for address in earlier}

    def all(self) -> list[Download]:
        with self._lock:
            return list(self._all.values())

    def start(self, address: Address, then: Callable[[Path], None] | None = None) -> None:
        """Also resumes."""
        with self._lock:
            earlier = self._all.get(address)
            if earlier and earlier.state in ACTIVE:
                return
            self._unfinished.set(address.key, dataclasses.asdict(address))
            self._all[address] = Download(address, then=then or (earlier.then if earlier else None))
            self._run_next()

    def pause(self, address: Address) -> None:
        with self._lock:
            if (download := self._all.get(address)) and download.state in ACTIVE:
                download.state = "paused"

    def cancel(self, address: Address) -> None:
        """Deletes what has arrived of an unfinished download, and takes any off the list."""
        with self._lock:
            if download := self._all.pop(address, None):
                download.state = "cancelled"
                if not (self._running and self._running.address == address):
                    self._discard(address)  # first, since a full disk may not take the next line
                self._unfinished.delete(address.key)

    def _run_next(self) -> None:
        if self._running is None:
            self._running = next((d for d in self._all.values() if d.state == "queued"), None)
            if self._running:
                self._running.state = "running"
                threading.Thread(target=self._run, args=(self._running,), daemon=True).start()

    def _run(self, download: Download) -> None:
        def report(progress: Progress) -> None:
            if download.state != "running":
                raise Cancelled("The download")
            download.progress = progress

        try:
            download.path = self._fetch(download.address, report)
            self._unfinished.delete(download.address.key)
            if download.then and download.state == "running":
                download.then(download.path)
            download.state = "done"
        except Cancelled:
            pass
        except Exception as error:
            if not isinstance(error, LoadstoneError):
                logging.exception("The download failed")
            download.message, download.state = str(error), "failed"
        with self._lock:
            if download.address not in self._all:  # it was cancelled, and has now let go
                self._discard(download.address)
            self._running = None
            self._run_next()

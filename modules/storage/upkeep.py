"""What the server does for its data folder, and the backup that a command may leave."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.files import sweep_partials
from modules.locks import locked
from modules.storage.auto_backups import INTERVAL_SECONDS
from modules.storage.connections import FAULTS, size_of
from modules.storage.database import Database
from modules.storage.failures import DAMAGED, StoreError, explained

QUICK_BYTES = 32 * 2**20  # nobody is made to wait while a larger database is checked or copied
LOOK_SECONDS = 60.0


def is_quick(database: Database) -> bool:
    return bool(database.path and size_of(database.path) <= QUICK_BYTES)


def back_up_if_quick(database: Database, interval: float = INTERVAL_SECONDS) -> None:
    """A failure is no fault of the command's. The server and `doctor` report its cause."""
    with suppress(*FAULTS, OSError):
        if database.backups and is_quick(database) and database.backups.is_due(interval):
            database.backups.take()


@contextmanager
def served_alone(data: Path) -> Iterator[None]:
    """A second server would take the first one's running replies for cut ones."""

    def refuse() -> None:
        raise LoadstoneError(
            f"Loadstone is already running on the data folder {data}. Use that one, or give this "
            f"one another --data-dir. With --model-dir {data / 'models'} they share the models.",
            "busy",
        )

    with ExitStack() as held:
        with explained(lock := data / "server.lock"):
            held.enter_context(locked(lock, refuse))
        for folder in (data, *data.glob("*/")):
            sweep_partials(folder)
        yield


@contextmanager
def backed_up(database: Database, say: Callable[[str], None]) -> Iterator[None]:
    """In the background, whenever one is due."""
    stopped = threading.Event()
    threading.Thread(target=_watch, args=(database, say, stopped), daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _watch(database: Database, say: Callable[[str], None], stopped: threading.Event) -> None:
    backups, pause = database.backups, 0.0
    while backups and not stopped.wait(pause):
        pause = LOOK_SECONDS
        try:
            with explained(database.path):
                if backups.is_due():
                    backups.take()
        except StoreError as error:
            say(f"No automatic backup was made. {error}")
            pause = INTERVAL_SECONDS if error.code == DAMAGED else 10 * LOOK_SECONDS

"""Copies of a database, in `backups/` beside it. Each was checked before it got its name."""

import errno
import os
import re
import shutil
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from modules.files import sweep_partials, written_whole
from modules.storage.connections import (
    SMALLEST_PAGE,
    Unsound,
    beside,
    check_sound,
    connect,
    size_of,
    version_of,
)

INTERVAL_SECONDS = 3600
KEPT_LATEST = 2
KEPT_DAYS = 3
SPARE_BYTES = 64 * 2**20  # left free, so that a backup never takes a reply's room

_STAMP = "%Y%m%dT%H%M%SZ"


@dataclass(frozen=True, order=True)
class AutoBackup:
    number: int  # they go by this, since a clock can be wrong
    time: datetime
    version: int
    path: Path

    @property
    def when(self) -> str:
        return f"{self.time.astimezone():%Y-%m-%d %H:%M}"


class AutoBackups:
    def __init__(self, database: Path) -> None:
        self._database, self.folder = database, database.parent / "backups"

    def all(self) -> list[AutoBackup]:
        """Newest first."""
        found, stem = [], self._database.stem
        for path in self.folder.glob(f"{stem}-*.db"):
            if parts := re.fullmatch(r"-(\d+)-(\w+)-v(\d+)", path.stem.removeprefix(stem)):
                with suppress(ValueError):
                    taken = datetime.strptime(parts[2], _STAMP).replace(tzinfo=UTC)
                    found.append(AutoBackup(int(parts[1]), taken, int(parts[3]), path))
        return sorted(found, reverse=True)

    @property
    def newest(self) -> AutoBackup | None:
        return next(iter(self.all()), None)

    def is_due(self, interval: float = INTERVAL_SECONDS) -> bool:
        """The database has changed since the last one, and that is `interval` seconds old."""
        written = [*filter(size_of, (self._database, beside(self._database, "-wal")))]
        if not (written and (newest := self.newest)):
            return bool(written)
        taken, now = newest.path.stat().st_mtime, time.time()
        has_changed = any(path.stat().st_mtime >= taken for path in written)
        return taken > now or (has_changed and now - taken >= interval)

    def take(self) -> None:
        """On a connection of its own, which sees one moment and holds up no writer."""
        if size_of(self._database) < SMALLEST_PAGE:
            raise Unsound("It has been emptied.")
        self.folder.mkdir(exist_ok=True)
        sweep_partials(self.folder)
        if shutil.disk_usage(self.folder).free < size_of(self._database) + SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        number, began = newest.number + 1 if (newest := self.newest) else 1, time.time()
        with closing(connect(self._database)) as source:
            stamp = time.strftime(_STAMP, time.gmtime(began))
            name = f"{self._database.stem}-{number}-{stamp}-v{version_of(source)}.db"
            with written_whole(self.folder / name) as partial:
                with closing(connect(partial)) as copy:
                    copy.execute("PRAGMA journal_mode = MEMORY")
                    source.backup(copy)
                with closing(connect(partial)) as copy:
                    copy.execute("PRAGMA locking_mode = EXCLUSIVE")  # so it needs no second file
                    copy.execute("PRAGMA journal_mode = MEMORY")
                    check_sound(copy, with_search=True)
                os.utime(partial, (began, began))  # what was saved meanwhile is not in it
        for outdated in _outdated(self.all()):
            outdated.path.unlink(missing_ok=True)


def _outdated(backups: list[AutoBackup]) -> set[AutoBackup]:
    """All but the latest, the last of each of the latest days, and the last before an upgrade."""
    daily = {each.time.date(): each for each in reversed(backups)}
    before_upgrade = [each for each in backups if each.version < backups[0].version]
    kept = {*backups[:KEPT_LATEST], *sorted(daily.values())[-KEPT_DAYS:], *before_upgrade[:1]}
    return set(backups) - kept

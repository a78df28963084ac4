"""OUT, which alone says which rows are done, and the job's settings beside it.

The settings are saved before the first record, so an OUT without them is someone else's. Records
are only appended, so whatever ends a job leaves at worst one torn line, at the end.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.evaluation.batch.rows import Record
from modules.files import sweep_partials, write_whole, written_whole
from modules.locks import locked

FORMAT = 1
_OPENING = b'{"id": '


class Output:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.resolve()  # so that a link to it finds the same lock
        self._job_file = self._file.with_name(f"{self._file.name}.job.json")
        self._whole_size = 0  # of its lines that are not torn

    @contextmanager
    def claimed(self) -> Iterator[None]:
        def refuse() -> None:
            message = f"Another job is writing {self.path}. Wait for it, or name another OUT."
            raise LoadstoneError(message, "busy")

        if self._file.exists() and not self._file.is_file():
            raise LoadstoneError(f"OUT must be a file, and {self.path} is not.", "invalid_request")
        if self._has_content() and not self._job_file.exists():
            raise self._not_ours(f"It is not empty, and has no {self._job_file.name} beside it.")
        with ExitStack() as stack:
            with self._writing():
                stack.enter_context(locked(self._beside("lock"), refuse))
            yield

    def settings(self) -> dict[str, Any]:
        try:
            job = json.loads(self._job_file.read_bytes())
            if job["format"] > FORMAT:
                raise self._not_ours("A newer Loadstone began it.")
            return dict(job["settings"])
        except (ValueError, LookupError, TypeError) as error:
            raise self._not_ours(f"{self._job_file.name} beside it is damaged.") from error

    def read(self, add: Callable[[Record], bool]) -> None:
        """Passes on each record. `add` says whether its id is new."""
        for number, record, _ in self._records():
            if not add(record):
                raise self._not_ours(f"Its line {number} repeats an id. Delete that line.")

    def keep_only(self, is_kept: Callable[[Record], bool]) -> None:
        """Whole or not at all."""
        sweep_partials(self._file.parent)
        with self._writing(), written_whole(self._file) as partial:
            with partial.open("wb") as file:
                file.writelines(line for _, record, line in self._records() if is_kept(record))
            shutil.copymode(self._file, partial)
        self._whole_size = self._file.stat().st_size

    def begin(self, settings: dict[str, Any]) -> None:
        document = json.dumps({"format": FORMAT, "settings": settings}, indent=2)
        with self._writing():
            write_whole(self._job_file, f"{document}\n".encode())

    @contextmanager
    def appending(self) -> Iterator[Callable[[Record], None]]:
        """After `read`. A record is with the system once it is written, so a kill loses none."""

        def append(record: Record) -> None:
            write(f"{json.dumps(record)}\n".encode())

        def write(data: bytes) -> None:
            with self._writing():
                while data:
                    data = data[file.write(data) :]

        with self._writing():
            file = self._file.open("a+b", buffering=0)
        with file:
            if file.seek(0, os.SEEK_END) > self._whole_size:
                file.truncate(self._whole_size)
            file.seek(max(0, self._whole_size - 1))
            if file.read(1) not in (b"", b"\n"):
                write(b"\n")
            yield append
            with self._writing():
                os.fsync(file.fileno())

    def _records(self) -> Iterator[tuple[int, Record, bytes]]:
        self._whole_size = 0
        if not self._has_content():
            return
        with self._file.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    record = None
                    if not line.endswith(b"\n") and (number > 1 or _may_be_a_start(line)):
                        return
                if _is_record(record):
                    yield number, record, line
                elif line.strip():
                    problem = f"Its line {number} is not a record of a job."
                    raise self._not_ours(f"{problem} If it is damaged, delete that line.")
                self._whole_size += len(line)

    def _has_content(self) -> bool:
        return self._file.exists() and self._file.stat().st_size > 0

    def _beside(self, suffix: str) -> Path:
        return self._file.with_name(f".{self._file.name}.{suffix}")

    def _not_ours(self, cause: str) -> LoadstoneError:
        message = f"{self.path} cannot be resumed, and was left as it is. {cause}"
        return LoadstoneError(f"{message} To start a new job, name another OUT.", "bad_file")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"{self.path} cannot be written: {error.strerror}."
            raise LoadstoneError(f"{message} Mend that, and start the job again.") from error


def _may_be_a_start(line: bytes) -> bool:
    """After a power cut, what was never written can read as zeros."""
    return _OPENING.startswith(line.rstrip(b"\0")[: len(_OPENING)])


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and "id" in value and isinstance(value.get("input_hash"), str)

"""Keeps a bounded number of rows in flight, with no thread of its own."""

import queue
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from loaders.errors import LoadstoneError
from modules.evaluation.batch.rows import Record, Row


@dataclass(frozen=True)
class Started:
    ended: Future[None]
    record: Callable[[], Record]  # once it has ended
    cancel: Callable[[], None]


class Window:
    """At most `width` rows in flight."""

    def __init__(self, start: Callable[[Row], Started], width: int) -> None:
        self._start, self._width = start, width
        self._flying: dict[Future[None], tuple[Row, Started]] = {}
        self._landed: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()

    def outcomes(
        self, next_row: Callable[[], Row | None]
    ) -> Iterator[tuple[Row, Record | LoadstoneError]]:
        """As they finish, until `next_row` has none and none is in flight."""
        while True:
            has_room = len(self._flying) < self._width and self._landed.empty()
            if has_room and (row := next_row()):
                try:
                    started = self._start(row)
                except LoadstoneError as error:
                    yield row, error
                else:
                    self._flying[started.ended] = row, started
                    started.ended.add_done_callback(self._landed.put)
            elif self._flying:
                with suppress(queue.Empty):  # on Windows, Ctrl+C does not end an endless wait
                    row, started = self._flying.pop(self._landed.get(timeout=0.5))
                    yield row, _outcome(started)
            else:
                return

    def close(self) -> None:
        for _, started in self._flying.values():
            started.cancel()


def _outcome(started: Started) -> Record | LoadstoneError:
    try:
        return started.record()
    except LoadstoneError as error:
        return error

"""Keeps a bounded number of rows in flight. Only the waiting is done in other threads."""

import queue
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from loaders.errors import LoadstoneError
from modules.evaluation.batch.rows import Record, Row


@dataclass(frozen=True)
class Started:
    finish: Callable[[], Record]  # waits for the reply
    cancel: Callable[[], None]


class Window:
    """At most `width` rows in flight."""

    def __init__(self, start: Callable[[Row], Started], width: int) -> None:
        self._start, self._width = start, width
        self._readers = ThreadPoolExecutor(width)
        self._flying: dict[Future[Record], tuple[Row, Started]] = {}
        self._landed: queue.SimpleQueue[Future[Record]] = queue.SimpleQueue()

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
                    self._flying[future := self._readers.submit(started.finish)] = row, started
                    future.add_done_callback(self._landed.put)
            elif self._flying:
                with suppress(queue.Empty):  # on Windows, Ctrl+C does not end an endless wait
                    future = self._landed.get(timeout=0.5)
                    yield self._flying.pop(future)[0], _outcome(future)
            else:
                return

    def close(self) -> None:
        for _, started in self._flying.values():
            started.cancel()
        self._readers.shutdown(wait=False)


def _outcome(future: Future[Record]) -> Record | LoadstoneError:
    try:
        return future.result()
    except LoadstoneError as error:
        return error

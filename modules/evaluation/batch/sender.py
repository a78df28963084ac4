"""Sends every row, and tells a row's fault from the model's.

After a failure it starts no new row until the model has answered a trial question. So a server
that is down, or a schema that cannot be used, costs no row its answer.
"""

import time
from collections.abc import Callable, Iterator

from loaders.errors import LoadstoneError
from modules.evaluation.batch.rows import BAD_ROW, Record, Row
from modules.evaluation.batch.window import Window

# A row's own fault, unless every question meets them.
REFUSALS = {"context_length_exceeded", "invalid_request", "invalid_template", "request_too_large"}
# No waiting mends these.
HOPELESS = {*REFUSALS, "unsupported", "unsupported_parameter", "key_refused", "settings_changed"}
PAUSES = (1, 2, 4, 8, 15, 30)  # in seconds, between trial questions
TRIES_ALONE = 3
MOST_BLAMED = 3  # rows in succession that break a model which seems sound


class Sender:
    def __init__(
        self,
        window: Window,
        try_model: Callable[[], None],
        deliver: Callable[[Record], None],
        say: Callable[[str], None],
    ) -> None:
        self._window, self._try_model, self._deliver, self._say = window, try_model, deliver, say
        self._is_proven = False  # the model has answered with these settings
        self._blamed = 0

    def send(self, rows: Iterator[Row]) -> None:
        """Each is delivered once. Rows that fail are tried again together, and then singly."""
        while failed := self._until_failure(rows):
            self._wait_for_model()
            again = (row for row, _ in failed)
            while suspects := self._until_failure(again):
                self._wait_for_model()
                for row, _ in suspects:
                    self._send_alone(row)

    def _until_failure(self, rows: Iterator[Row]) -> list[tuple[Row, LoadstoneError]]:
        """Returns those that failed for a cause that may not be their own."""
        failed: list[tuple[Row, LoadstoneError]] = []
        for row, outcome in self._window.outcomes(lambda: None if failed else next(rows, None)):
            if not isinstance(outcome, LoadstoneError):
                self._is_proven, self._blamed = True, 0
                self._deliver(outcome)
            elif outcome.code == BAD_ROW or (outcome.code in REFUSALS and self._is_proven):
                self._deliver(row.failure(outcome))
            else:
                failed.append((row, outcome))
        return failed

    def _send_alone(self, row: Row) -> None:
        """It is to blame if it fails while the model answers other questions."""
        for _ in range(TRIES_ALONE):
            if not (failed := self._until_failure(iter([row]))):
                return
            if not self._wait_for_model():
                break
        self._deliver(row.failure(error := failed[0][1]))
        self._blamed += 1
        if self._blamed >= MOST_BLAMED:
            message = f"The model failed on {MOST_BLAMED} rows in succession. {error}"
            raise LoadstoneError(message, error.code)

    def _wait_for_model(self) -> bool:
        """Returns whether it had to wait."""
        pauses = list(PAUSES)
        while True:
            try:
                self._try_model()
                self._is_proven = True
                return len(pauses) < len(PAUSES)
            except LoadstoneError as error:
                if error.code in HOPELESS or not pauses:
                    raise
                self._say(f"Warning: {error} Trying again in {pauses[0]} s.")
                time.sleep(pauses.pop(0))

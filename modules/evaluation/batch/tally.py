"""Counts a job's rows, and reports its rate and the time left."""

import time

from loaders.protocol import Progress
from modules.evaluation.batch.rows import Record
from modules.progress import Report

REPORT_SECONDS = 0.25


class Tally:
    def __init__(self, rows: int, answered: int, failed: int, report: Report) -> None:
        self.rows, self.answered, self.failed = rows, answered, failed
        self.resumed = answered + failed  # those that an earlier run finished
        self.tokens = 0
        self._report = report
        self._began, self._next_report = time.monotonic(), 0.0

    @property
    def done(self) -> int:
        return self.answered + self.failed

    @property
    def seconds(self) -> float:
        return max(time.monotonic() - self._began, 1e-6)

    def add(self, record: Record) -> None:
        if "error" in record:
            self.failed += 1
        else:
            self.answered += 1
            self.tokens += record["usage"]["completion_tokens"]
        if (now := time.monotonic()) >= self._next_report or self.done == self.rows:
            self._next_report = now + REPORT_SECONDS
            self._report(Progress("Rows", self.done / self.rows, self._detail()))

    def as_json(self) -> dict[str, float]:
        counts = {name: getattr(self, name) for name in ("rows", "answered", "failed", "resumed")}
        return counts | {"completion_tokens": self.tokens, "seconds": round(self.seconds, 3)}

    def _detail(self) -> str:
        rate = (self.done - self.resumed) / self.seconds
        parts = [
            f"{self.done:,} of {self.rows:,}",
            f"{duration((self.rows - self.done) / rate)} left",
            f"{rate:,.1f} a second" if rate >= 1 else f"{rate * 60:.1f} a minute",
            f"{self.failed:,} failed" if self.failed else "",
        ]
        return ", ".join(filter(None, parts))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"

"""A job from start to end: reads IN and OUT, checks that they agree, and asks what is left."""

import itertools
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.evaluation.batch.asker import Asker
from modules.evaluation.batch.columns import Columns
from modules.evaluation.batch.index import Index, temporary_index
from modules.evaluation.batch.output import Output
from modules.evaluation.batch.rows import Record, Row
from modules.evaluation.batch.sender import Sender
from modules.evaluation.batch.settings import changes
from modules.evaluation.batch.tables import read_table
from modules.evaluation.batch.tally import Tally
from modules.evaluation.batch.window import Window
from modules.progress import TerminalProgress
from modules.receipts.receipt import Making

IDS_SHOWN = 5
ROWS_FOR_EACH_SLOT = 2  # so that the next one is there when a slot comes free


@dataclass(frozen=True)
class Job:
    columns: Columns
    index: Index
    output: Output
    progress: TerminalProgress

    def run(self, asker: Asker, width: int | None, *, retry_failed: bool) -> Tally:
        self._begin(asker, retry_failed)
        tally = Tally(*self.index.counts(), self.progress)
        if tally.resumed:
            self.progress.say(f"Resuming: {tally.resumed:,} of {tally.rows:,} rows are done.")
        window = Window(asker.start, width or ROWS_FOR_EACH_SLOT * asker.slots)
        with self.output.appending() as append, closing(window):

            def deliver(record: Record) -> None:
                append(record)
                tally.add(record)

            try:
                Sender(window, asker.try_model, deliver, self.progress.say).send(self.index.to_do())
            except (LoadstoneError, KeyboardInterrupt):
                done = f"{tally.done:,} of {tally.rows:,}"
                self.progress.say(f"Stopped with {done} rows done. The same command resumes.")
                raise
        return tally

    def _begin(self, asker: Asker, retry_failed: bool) -> None:
        """Nothing is written unless the job may go on."""
        settings = asker.settings | {"prompt": self.columns.template}
        forgotten = self.index.forget_failures(only_outdated=not retry_failed)
        _, *kept = self.index.counts()
        if any(kept):
            self._check_settings(settings)
            self._check_rows()
        if forgotten:
            self.output.keep_only(self.index.has_record)
        if not any(kept):
            self.output.begin(settings)

    def _check_settings(self, settings: Making) -> None:
        forbidden, tolerated = changes(self.output.settings(), settings)
        if forbidden:
            lines = "".join(f"\n  {each}" for each in forbidden)
            advice = "Use the earlier ones to resume, or name another OUT."
            message = f"{self.output.path} was begun with other settings. {advice}{lines}"
            raise LoadstoneError(message, "settings_changed")
        for each in tolerated:
            self.progress.say(f"Warning: {each}, which can change answers slightly.")

    def _check_rows(self) -> None:
        path, (count, ids) = self.output.path, self.index.outdated(IDS_SHOWN)
        if count:
            shown = ", ".join([*map(repr, ids), *["..."] * (count > len(ids))])
            raise LoadstoneError(
                f"IN has changed: {count:,} of the rows that {path} answers are now different or "
                f"gone ({shown}). Put them back, delete their lines there, or name another OUT.",
                "input_changed",
            )


@contextmanager
def open_job(
    source: Path, target: Path, columns: Columns, progress: TerminalProgress
) -> Iterator[Job]:
    """Whatever is wrong with the files is raised here, before a model is loaded for nothing."""
    if source.resolve() == target.resolve():
        raise LoadstoneError("IN and OUT are the same file. Name another OUT.", "invalid_request")
    output, entries = Output(target), read_table(source, columns)
    first = list(itertools.islice(entries, 1))  # a mistyped IN leaves no lock file beside OUT
    with closing(entries), output.claimed(), temporary_index() as index:
        progress(Progress("Reading the rows"))
        numbered = enumerate(itertools.chain(first, entries), 1)
        _add_rows(index, (Row.read(n, entry, columns) for n, entry in numbered), source)
        output.read(index.add_record)
        yield Job(columns, index, output, progress)


def _add_rows(index: Index, rows: Iterator[Row], source: Path) -> None:
    first_problem, is_usable = "", False
    for row in rows:
        index.add_row(row)
        first_problem, is_usable = first_problem or row.problem, is_usable or not row.problem
    if not is_usable:
        message = f"{source} has no row that can be asked. {first_problem}"
        raise LoadstoneError(message.strip(), "invalid_request")

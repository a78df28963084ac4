"""A table and its rows, as they are saved and as `bench --json` prints them."""

import secrets
import time
from dataclasses import asdict, dataclass, field
from typing import Any

from modules.receipts.receipt import Making
from modules.storage.records import Records

PROMPT_TOKENS, GENERATED_TOKENS = 3200, 512


@dataclass
class Row:
    """A figure is None where it was not measured."""

    loader: str
    cache_type: str
    where: str = ""
    ctx_size: int | None = None
    threads: int | None = None
    memory_mib: int | None = None
    memory_kind: str = ""  # RAM or VRAM
    ram_mib: int | None = None
    load_seconds: float | None = None
    prompt_tokens: int | None = None
    prompt_seconds: float | None = None
    generated_tokens: int | None = None
    generation_seconds: float | None = None
    perplexity: float | None = None
    scored_tokens: int | None = None
    window: int | None = None
    disturbed: str = ""  # what else was at work during the timings
    problem: str = ""
    notes: list[str] = field(default_factory=list)
    making: Making = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.loader}, {self.cache_type} cache"

    @property
    def device(self) -> str:
        return self.where.removeprefix("the ")

    @property
    def seconds(self) -> float:
        return (self.prompt_seconds or 0) + (self.generation_seconds or 0)

    @property
    def remarks(self) -> list[str]:
        return [*filter(None, (self.problem, self.disturbed)), *self.notes]


@dataclass
class Table:
    model: str
    path: str
    text: str  # its name; the text itself is not kept
    text_sha256: str
    machine: dict[str, Any]
    rows: list[Row] = field(default_factory=list)
    is_complete: bool = False
    time: float = field(default_factory=lambda: round(time.time(), 3))
    id: str = field(default_factory=lambda: secrets.token_hex(6))

    @property
    def date(self) -> str:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(self.time))

    @property
    def method(self) -> str:
        """Of the figures that it has."""
        sentences = []
        if timed := next((row for row in self.rows if row.seconds), None):
            sentences.append(
                f"Each plan ran once in a fresh worker, with threads set to {timed.threads}, on "
                f"{self.machine['cpu_cores']} cores. It read a prompt with nothing cached, then "
                "wrote a fixed number of tokens. Loading leaves out any first repack or install."
            )
        if scored := next((row for row in self.rows if row.perplexity), None):
            sentences.append(
                f"Perplexity is over {scored.scored_tokens:,} tokens of {self.text} (SHA-256 "
                f"{self.text_sha256[:12]}), in separate windows of {scored.window}."
            )
        return " ".join([*sentences, *["Lower is better."] * bool(sentences)])


class History:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.changes = 0  # by this process

    def save(self, table: Table) -> None:
        self._records.set(table.id, asdict(table))
        self.changes += 1

    def delete(self, table_id: str) -> None:
        self._records.delete(table_id)
        self.changes += 1

    def tables(self, path: str | None = None) -> list[Table]:
        """Newest first, of that model or of all."""
        saved = (each for each in self._records.values()[::-1] if path in (None, each["path"]))
        return [Table(**each | {"rows": [Row(**row) for row in each["rows"]]}) for each in saved]

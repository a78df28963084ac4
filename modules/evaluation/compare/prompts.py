"""The prompts that both sides answer: our own, or those in a user's file."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Message, well_formed
from modules.evaluation.batch.columns import Columns
from modules.evaluation.batch.rows import Row
from modules.evaluation.batch.tables import read_table
from modules.evaluation.perplexity import Text

MOST = 200
TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")

# Each can be answered in a few lines, so that the model, and not the limit, ends the reply.
OWN = (
    "Why is the sea salty? Answer in two sentences.",
    "Write a Python function that counts the vowels in a string.",
    "A train leaves at 9:40 and the journey takes 85 minutes. When does it arrive?",
    "Translate into French: The library closes early on Fridays.",
    "Write a four-line poem about a lighthouse.",
    'Give the name and age as JSON: "Our cat Pebble turned seven in May."',
    "Rewrite this politely: Send me the figures now, you are late again.",
    "Name three things to pack for a walk in the hills, with a reason for each.",
)

Conversation = tuple[Message, ...]


@dataclass(frozen=True)
class Prompts:
    name: str
    conversations: tuple[Conversation, ...]

    @classmethod
    def default(cls) -> "Prompts":
        return cls("Loadstone's own prompts", tuple((Message("user", text),) for text in OWN))

    @classmethod
    def at(cls, path: Path) -> "Prompts":
        """A table as `batch` reads it, or else a text with one prompt on each line."""
        read = _rows if path.suffix.lower() in TABLES else _lines
        found = tuple(itertools.islice(read(path.expanduser()), MOST + 1))
        if not 0 < len(found) <= MOST:
            fault = f"more than {MOST} prompts. Take a sample of them" if found else "no prompts"
            raise LoadstoneError(f"{path.name} has {fault}.", "invalid_request")
        return cls(well_formed(path.name), found)

    @classmethod
    def of(cls, name: str, data: bytes) -> "Prompts":
        suffix = next((each for each in TABLES if name.lower().endswith(each)), ".txt")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"prompts{suffix}")).write_bytes(data)
            try:
                return cls(well_formed(name), cls.at(path).conversations)
            except LoadstoneError as error:
                message = str(error).replace(str(path), path.name).replace(path.name, name, 1)
                raise LoadstoneError(message, error.code) from error


def _lines(path: Path) -> Iterator[Conversation]:
    lines = (line.strip() for line in Text.at(path).content.split("\n"))
    return ((Message("user", line),) for line in lines if line)


def _rows(path: Path) -> Iterator[Conversation]:
    columns = Columns()
    with closing(read_table(path, columns)) as entries:
        for number, entry in enumerate(entries, 1):
            if (row := Row.read(number, entry, columns)).problem:
                raise LoadstoneError(f"{path.name} cannot be used. {row.problem}", "bad_file")
            yield row.messages

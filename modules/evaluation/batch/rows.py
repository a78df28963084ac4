"""A row of the input, and its record in the output."""

import hashlib
import json
import math
from dataclasses import dataclass
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Message, well_formed
from modules.evaluation.batch.columns import Columns, Entry, Turns

BAD_ROW = "bad_row"

Id = str | int | float
Record = dict[str, Any]


@dataclass(frozen=True)
class Row:
    number: int  # from 1, not counting blank ones
    id: Id  # 7 and "7" are the same one
    turns: Turns
    problem: str = ""  # why it cannot be asked

    @classmethod
    def read(cls, number: int, entry: Entry, columns: Columns) -> "Row":
        given = entry.cells.get("id")
        id_: Id = f"row-{number}"
        try:
            id_ = id_ if given in (None, "") else _checked_id(given)
            if not entry.problem:
                return cls(number, id_, columns.turns(entry.cells))
        except LoadstoneError as error:
            return cls(number, id_, [], f"{entry.place}: {error}")
        return cls(number, id_, [], f"{entry.place}: {entry.problem}")

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(Message(role, text) for role, text in self.turns)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.turns).encode()).hexdigest()[:16]

    def seed(self, job_seed: int) -> int:
        """31 bits, which every server takes."""
        name = str(self.id).removesuffix(".0")  # pandas writes 7.0 for 7
        digest = hashlib.sha256(f"{job_seed}:{name}".encode()).digest()
        return int.from_bytes(digest[:4], "big") >> 1

    def record(self, **fields: Any) -> Record:
        return {"id": self.id, **fields, "row": self.number, "input_hash": self.digest}

    def failure(self, error: LoadstoneError) -> Record:
        return self.record(error={"code": error.code, "message": str(error)})


def _checked_id(value: Any) -> Id:
    if isinstance(value, str):
        return well_formed(value)
    if type(value) is float and math.isfinite(value):
        return int(value) if value.is_integer() else value
    if type(value) is not int:
        raise LoadstoneError("Its id must be text or a number.")
    return value

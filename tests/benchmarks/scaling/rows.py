"""A batch job's input."""

import json

from modules.evaluation.batch.columns import Columns
from modules.evaluation.batch.job import open_job
from modules.progress import TerminalProgress

PROMPT = "Rate this review, and say why. " * 5


def reader(write):
    def prepare(size, folder):
        (path := folder / "in.txt").write_text(write(size), encoding="utf-8")

        def read():
            with open_job(path, folder / "out.jsonl", Columns(), Quiet()):
                pass

        return read

    return prepare


class Quiet(TerminalProgress):
    def __call__(self, _):
        pass


def sheet(size):
    return "id,prompt\n" + "".join(f'{n},"{PROMPT}"\n' for n in range(size))


def lines(size):
    return "".join(json.dumps({"id": n, "prompt": PROMPT}) + "\n" for n in range(size))


CASES = {
    "Batch rows in CSV": (2_000, reader(sheet)),
    "Batch rows in JSONL": (2_000, reader(lines)),
}

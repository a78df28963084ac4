"""`batch` on the scripted engine, which an extension brings as a loader."""

import json
import subprocess
from pathlib import Path

from tests.support.guide import write_files
from tests.support.models import write_gguf
from tests.support.product import COMMAND

APP = """from loaders.engines.kit import *
from modules.extensions.hooks import hook

def footprint(model, setup):
    return Footprint(model.weights, [0] * len(model.shape.layers), 0, 0)

@hook
def loaders():
    engine = EngineSpec("engine", borrows="llama.cpp")
    return [LoaderSpec("scripted", lambda *_: Fit(1, ["It can."]), footprint, engine)]
"""

# A prompt that holds CRASH ends the worker, and one that holds $STALL never gets its answer.
ENGINE = """import os, threading
from tests.support.scripted import ScriptedEngine

class Engine(ScriptedEngine):
    def encode(self, text, **options):
        if "CRASH" in text:
            os._exit(3)
        if os.environ.get("STALL", "CRASH") in text:
            threading.Event().wait()
        return super().encode(text, **options)

    def forward(self, runs):
        self.forwards.clear()
        return super().forward(runs)

def open_engine(request, report):
    return Engine(context=request.ctx_size, slots=8, batch_limit=512)
"""


class ScriptedJob:
    def __init__(self, folder: Path):
        self.folder, self.source, self.out = folder, folder / "in.jsonl", folder / "out.jsonl"
        self.data, self.model = folder / "data", folder / "model.gguf"
        write_files(folder / "scripted", {"app.py": APP, "engine.py": ENGINE})
        write_gguf(self.model)

    def write(self, rows):
        """A row that is text is written as it stands."""
        with self.source.open("w", encoding="utf-8") as file:
            file.writelines(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in rows)

    def arguments(self, *flags):
        usual = "--loader", "scripted", "--ctx-size", 1024, "--max-tokens", 4, "--threads", 1
        places = "--data-dir", self.data, "--extensions", self.folder / "scripted"
        return [*map(str, ("batch", self.model, self.source, self.out, *usual, *places, *flags))]

    def start(self, *flags, **options):
        return subprocess.Popen([*COMMAND, *self.arguments(*flags)], encoding="utf-8", **options)

    def records(self):
        return read_records(self.out)


def questions(count):
    return ({"id": f"q{number}", "prompt": f"Question {number}"} for number in range(count))


def read_records(path):
    """By id, which no two share."""
    records = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    by_id = {record["id"]: record for record in records}
    assert len(by_id) == len(records)
    return by_id

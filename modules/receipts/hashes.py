"""Hashes models' files once, and only while no reply needs the machine."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.library.inspection import Model
from modules.library.layouts import DESCRIPTIONS
from modules.library.sources import noted_hashes
from modules.planning.plan import Plan
from modules.progress import Report
from modules.receipts.receipt import Making, Receipt
from modules.storage.records import Records

BLOCK = 2**18  # two are held at once, and the allocator keeps their memory
RECORD_KIND = "content_hash"


@dataclass(frozen=True)
class Content:
    """The files that decide a model's or an adapter's answers."""

    files: tuple[Path, ...]
    stamp: str  # of their places, sizes and times: known at once, unlike their hash
    noted: Mapping[Path, str] = field(default_factory=dict, compare=False)  # by their download

    @classmethod
    def of(cls, files: Sequence[Path]) -> "Content":
        files = sorted(set(files))
        stats = [(str(file.resolve()), file.stat()) for file in files if file.is_file()]
        stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
        return cls(tuple(files), hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16])

    @classmethod
    def of_model(cls, model: Model) -> "Content":
        beside = model.path.iterdir() if model.path.is_dir() else ()
        described = (f for f in beside if f.name.endswith(DESCRIPTIONS) and f.name[0] != ".")
        content = cls.of([*model.files, *filter(Path.is_file, described)])
        return replace(content, noted=noted_hashes(model.path))

    @classmethod
    def of_adapter(cls, path: Path) -> "Content":
        return cls.of(list(path.glob("adapter_*")) if path.is_dir() else [path])


def contents_of(model: Model, plan: Plan) -> dict[str, Content]:
    """By the section of a making that describes each."""
    contents = {"model": Content.of_model(model)}
    if adapter := plan.settings.get("lora"):
        contents["adapter"] = Content.of_adapter(Path(adapter))
    return contents


class Hashes:
    """One file's hash is its SHA-256. That of several is of the lines that `sha256sum` prints."""

    def __init__(self, known: Records, is_busy: Callable[[], bool] = lambda: False) -> None:
        self._known, self._is_busy = known, is_busy
        self._threads: dict[str, threading.Thread] = {}
        self._starting = threading.Lock()

    def known(self, stamp: str) -> str | None:
        return self._known.get(stamp)  # type: ignore[no-any-return]

    def added_to(self, making: Making) -> Making:
        """Those that are known by now."""
        hashed = {
            name: section | {"sha256": section.get("sha256") or self.known(section["stamp"])}
            for name in ("model", "adapter")
            if (section := making.get(name))
        }
        return making | hashed

    def filled_in(self, receipt: Receipt) -> Receipt:
        return replace(receipt, making=self.added_to(receipt.making))

    def compute(self, content: Content, report: Report = lambda _: None) -> str | None:
        """Now, if it is not known. None if there are no files, or they have changed."""
        if (found := self.known(content.stamp)) or not content.files:
            return found
        try:
            found = _hash(content, report)
        except OSError:
            return None
        if Content.of(content.files) != content:
            return None
        self._known.set(content.stamp, found)
        return found

    def compute_when_idle(self, content: Content) -> None:
        def give_way(_: Progress) -> None:
            while self._is_busy():
                time.sleep(0.1)

        def run() -> None:
            with suppress(LoadstoneError):  # it is tried again when someone needs it
                self.compute(content, give_way)

        with self._starting:
            if content.stamp not in self._threads:
                (thread := threading.Thread(target=run, daemon=True)).start()
                self._threads[content.stamp] = thread

    def finish(self, seconds: float) -> None:
        """Before a command exits. A model that takes longer is hashed when it is asked for."""
        deadline = time.monotonic() + seconds
        for thread in list(self._threads.values()):
            thread.join(max(0, deadline - time.monotonic()))


def joined(hashes: Mapping[Path, str]) -> str:
    """The hash of these files together, from the hash of each."""
    if len(hashes) == 1:
        return next(iter(hashes.values()))
    lines = (f"{hashes[file]}  {file.name}\n" for file in sorted(hashes))
    return hashlib.sha256("".join(lines).encode(errors="surrogateescape")).hexdigest()


def _hash(content: Content, report: Report) -> str:
    hashes = {file: content.noted[file] for file in content.files if file in content.noted}
    unread = [file for file in content.files if file not in hashes]
    total, done = max(1, sum(file.stat().st_size for file in unread)), 0
    for file in unread:
        digest = hashlib.sha256()
        with file.open("rb") as data:
            report(Progress("Hashing the model", done / total))
            while block := data.read(BLOCK):
                digest.update(block)
                done += len(block)
                report(Progress("Hashing the model", done / total))
        hashes[file] = digest.hexdigest()
    return joined(hashes)

"""Adds files to a folder. None is replaced, and none that is there already is added again."""

import hashlib
import itertools
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO

from loaders.errors import LoadstoneError
from modules.chat.names import folded
from modules.paths import inside

_NUMBER = re.compile(r"(-\d+| \(\d+\))+$")


class Placer:
    """Files with one stem go together, as a card and its picture do."""

    def __init__(
        self, folder: Path, numbering: str = "{} ({})", reserved: Iterable[str] = ()
    ) -> None:
        self._folder, self._numbering = folder, numbering
        here = by_stem(path.name for path in files_in(folder))
        self._taken = set(map(folded, [*here, *reserved]))
        self._earlier: dict[tuple[str, bytes], list[str]] = defaultdict(list)
        for stem, names in here.items():
            files = {name[len(stem) :]: (folder / name).read_bytes() for name in names}
            self._earlier[_likeness(stem, files)].append(stem)

    def put(self, stem: str, files: Mapping[str, bytes]) -> tuple[str, bool]:
        """`files` are by suffix. Gives the stem that they have here, and whether they are new."""
        if alike := self._earlier.get(_likeness(stem, files)):
            return stem if stem in alike else alike[0], False
        numbered = (self._numbering.format(stem, number) for number in itertools.count(2))
        free = next(s for s in itertools.chain([stem], numbered) if folded(s) not in self._taken)
        self._taken.add(folded(free))
        self._folder.mkdir(parents=True, exist_ok=True)
        for suffix, data in files.items():
            with new_file(inside(self._folder, free + suffix)) as file:
                file.write(data)
        return free, True


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """It is written whole or not at all, and never over another."""
    refusal = LoadstoneError(f"{path} exists already. Choose another name.")
    if os.path.lexists(path):
        raise refusal
    if not path.parent.is_dir():
        raise LoadstoneError(f"There is no folder {path.parent}.")
    descriptor, partial = tempfile.mkstemp(".partial", ".", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        path.touch(exist_ok=False)
        os.replace(partial, path)
    except FileExistsError:
        raise refusal from None
    finally:
        Path(partial).unlink(missing_ok=True)


def files_in(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.glob("[!.]*")))


def by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[PurePath(name).stem].append(name)
    return groups


def _likeness(stem: str, files: Mapping[str, bytes]) -> tuple[str, bytes]:
    digests = sorted(hashlib.sha256(data).digest() for data in files.values())
    return folded(_NUMBER.sub("", stem)), b"".join(digests)

"""Adds files to a folder. None is replaced, and none that is there already is added again."""

import hashlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO

from loaders.errors import LoadstoneError
from modules.chat.names import folded
from modules.files import written_whole
from modules.moving.incoming import PICTURES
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
        # Pictures go first, and show nothing by themselves. Those of a cut import are taken up.
        pictures = {suffix: files[suffix] for suffix in files if suffix.lower() in PICTURES}
        if left := self._earlier.pop(_likeness(stem, pictures), None):
            here = left[0]
        else:
            self._write(here := self._free(stem), pictures)
        self._write(here, {suffix: files[suffix] for suffix in files if suffix not in pictures})
        return here, True

    def _free(self, stem: str) -> str:
        numbered = (self._numbering.format(stem, number) for number in itertools.count(2))
        free = next(s for s in itertools.chain([stem], numbered) if folded(s) not in self._taken)
        self._taken.add(folded(free))
        return free

    def _write(self, stem: str, files: Mapping[str, bytes]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for suffix, data in files.items():
            with new_file(inside(self._folder, stem + suffix)) as file:
                file.write(data)


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """It is written whole or not at all, and never over another."""
    refusal = LoadstoneError(f"{path} exists already. Choose another name.")
    if os.path.lexists(path):
        raise refusal
    if not path.parent.is_dir():
        raise LoadstoneError(f"There is no folder {path.parent}.")
    try:
        with written_whole(path, overwrite=False) as partial, partial.open("wb") as file:
            yield file
    except FileExistsError:
        raise refusal from None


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

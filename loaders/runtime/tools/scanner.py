"""Reads a text that may not have ended yet."""

import functools
import re
from collections.abc import Iterable

ID = "probeid00"  # stands in a syntax for a call's id
TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+]")
_ATOM = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)
_SPACE, _WORD = re.compile(r"\s*"), re.compile(r"[\w-]*")


class Unfinished(Exception):
    """The text ends too soon to tell."""


class Mismatch(Exception):
    """The text is something else, however it goes on."""


def atoms(text: str) -> list[str]:
    """Tags, words and single characters: the parts that a syntax never splits."""
    return _ATOM.findall(text)


@functools.lru_cache(maxsize=1024)
def _solid_atoms(marker: str) -> list[str]:
    return [atom for atom in atoms(marker) if not atom.isspace()]


class Scanner:
    def __init__(self, text: str, at: int = 0) -> None:
        self.text, self.at = text, at

    def match(self, pattern: re.Pattern[str]) -> str:
        if not (found := pattern.match(self.text, self.at)):
            raise Mismatch
        self.at = found.end()
        return found[0]

    def skip_space(self) -> None:
        self.match(_SPACE)

    def expect(self, marker: str) -> None:
        """Models vary the white space between a marker's parts, so any will do."""
        for atom in _solid_atoms(marker):
            self.skip_space()
            if atom == ID:
                self.match(_WORD)
            elif self.text.startswith(atom, self.at):
                self.at += len(atom)
            else:
                rest = self.text[self.at : self.at + len(atom)]
                raise Unfinished if atom.startswith(rest) else Mismatch

    def one_of(self, markers: Iterable[str]) -> str:
        start = self.at
        failure: type[Exception] = Mismatch
        for marker in markers:
            try:
                self.expect(marker)
                return marker
            except Unfinished:
                failure = Unfinished
            except Mismatch:
                pass
            self.at = start
        raise failure

    def takes(self, marker: str) -> bool:
        try:
            self.one_of([marker])
        except Mismatch:
            return False
        return True

    def until(self, marker: str) -> str:
        """What stands before the marker, which is passed too."""
        if (end := self.text.find(marker, self.at)) < 0:
            raise Unfinished
        start, self.at = self.at, end + len(marker)
        return self.text[start:end]

"""Takes the calls out of an answer while it streams. Whatever is not a whole call stays text."""

import contextlib
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from loaders.protocol import ToolCall, well_formed
from loaders.runtime.tools.scanner import TAG, Mismatch, Scanner, Unfinished, atoms
from loaders.runtime.tools.schemas import Schema, as_json
from loaders.runtime.tools.syntax import Syntax


@dataclass(frozen=True)
class Calling:
    """How one reply may call tools."""

    syntax: Syntax
    schemas: Mapping[str, Schema]  # of those that it may call
    is_parallel: bool


@dataclass(frozen=True)
class Broken:
    """The start of a call that came to nothing."""

    text: str


Part = str | Broken | ToolCall


class CallReader:
    def __init__(self, calling: Calling, origin: str) -> None:
        """Ids derive from `origin`, so the same reply has the same ids tomorrow."""
        self.calling, self._syntax, self._origin = calling, calling.syntax, origin
        syntax = calling.syntax
        firsts = re.escape("".join(opener.lstrip()[0] for opener in syntax.openers))
        # White space before a call belongs to it.
        self._starts = re.compile(rf"(?<!\s)\s*(?:[{firsts}]|\Z)")
        markers = (*syntax.openers, *syntax.middles, syntax.closer, syntax.tail, syntax.again)
        self._markers = "".join(map(str, (*markers, *vars(syntax.notation).values())))
        self._held = ""
        self._controls: list[str] = []  # in the held text, and shown only as part of a call
        self._name_at: int | None = None  # in the held text, once a call is open
        self._follows_call = False
        self.count = 0

    @property
    def open_call(self) -> str | None:
        """What has been written of it, from the name on."""
        return None if self._name_at is None else self._held[self._name_at :]

    @property
    def is_full(self) -> bool:
        return self.count > 0 and not self.calling.is_parallel

    def takes(self, control: str) -> bool:
        """Whether this control token may be part of a call. If so, its text is fed next."""
        if is_marker := control in self._markers:
            self._controls.append(control)
        return is_marker

    def feed(self, text: str, *, is_last: bool = False) -> Iterator[Part]:
        self._held += text
        while self._held and not self.is_full:
            if self._name_at is None:
                start, self._name_at = self._find_opener(is_last)
                if before := self._release(start):
                    yield before
                if self._name_at is None:
                    return
                self._name_at -= start
            scanner = Scanner(self._held, self._name_at)
            try:
                name, arguments = self._syntax.read(scanner, self.calling.schemas)
            except (Mismatch, Unfinished) as failure:
                if isinstance(failure, Unfinished) and not is_last:
                    return
                yield self._give_up(self._name_at, is_last)
            else:
                yield self._accept(name, as_json(arguments), scanner.at)

    def _accept(self, name: str, arguments: str, end: int) -> ToolCall:
        self._held, self._name_at, self._controls = self._held[end:], None, []
        self._follows_call, self.count = True, self.count + 1
        digest = hashlib.sha256(f"{self._origin} {self.count}".encode()).hexdigest()
        return ToolCall(f"call_{digest[:24]}", name, well_formed(arguments))

    def _give_up(self, name_at: int, is_last: bool) -> Broken:
        """Up to the next call, if one follows."""
        end = self._find_opener(is_last, name_at)[0]
        text, self._held, self._name_at = self._held[:end], self._held[end:], None
        self._follows_call, self._controls = False, []
        return Broken(text)

    def _release(self, end: int) -> str:
        text, self._held = self._held[:end], self._held[end:]
        if self._follows_call and text:
            with contextlib.suppress(Mismatch, Unfinished):
                (scanner := Scanner(text)).expect(self._syntax.tail)
                text = text[scanner.at :]
            text = text if text.strip() else ""
        for control in [each for each in self._controls if each in text]:
            text = text.replace(control, "", 1)
            self._controls.remove(control)
        self._follows_call &= not text
        return text

    def _find_opener(self, is_last: bool, after: int = 0) -> tuple[int, int | None]:
        """Where the text ends that is surely no call, and where a call's name begins."""
        held, syntax = self._held, self._syntax
        if self._follows_call and not after:
            try:
                return 0, self._opened(0, [syntax.again] if syntax.again else [])
            except Unfinished:
                if not is_last:
                    return 0, None
            except Mismatch:
                if not is_last and syntax.tail.strip().startswith(held.strip()):
                    return 0, None
        for found in self._starts.finditer(held, after):
            try:
                return found.start(), self._opened(found.start(), syntax.openers)
            except Unfinished:
                if not is_last:
                    return found.start(), None
            except Mismatch:
                pass
        return len(held), None

    def _opened(self, at: int, openers: Sequence[str]) -> int:
        scanner = Scanner(self._held, at)
        opener = scanner.one_of(openers)
        name_at = scanner.at
        if not TAG.search(opener):  # it may be any JSON, or prose, until it names a tool
            after_name = atoms(self._syntax.middles[0])[:1]
            ends = after_name if opener.endswith(tuple(after_name)) else [""]
            scanner.one_of(name + end for name in self.calling.schemas for end in ends)
        return name_at

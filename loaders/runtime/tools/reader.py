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

MOST_FORCED_CALLS = 16
LONG_CALL = 500  # characters, past which it is read again only where it could end
REPEATED = "The model began to repeat a call, so the reply was ended before the repeat."


@dataclass(frozen=True)
class Calling:
    """How one reply may call tools."""

    syntax: Syntax
    schemas: Mapping[str, Schema]  # of those that it may call
    is_parallel: bool
    is_forced: bool  # it is calls and nothing else, if it is calls at all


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
        self._ending, self._held = syntax.ending, ""
        self._controls: list[str] = []  # in the held text, and shown only as part of a call
        self._name_at: int | None = None  # in the held text, once a call is open
        self._follows_call = False
        self._made: list[tuple[str, str]] = []
        self.is_full = False  # the reply must end
        self.warnings: list[str] = []

    @property
    def count(self) -> int:
        return len(self._made)

    @property
    def open_call(self) -> str | None:
        """What has been written of it, from the name on."""
        return None if self._name_at is None else self._held[self._name_at :]

    def takes(self, control: str) -> bool:
        """Whether this control token may be part of a call. If so, its text is fed next."""
        if is_marker := control in self._markers:
            self._controls.append(control)
        return is_marker

    def feed(self, text: str, *, is_last: bool = False) -> Iterator[Part]:
        self._held += text
        is_long = self._name_at is not None and len(self._held) > LONG_CALL
        if is_long and not is_last and self._ending not in self._held[-len(text + self._ending) :]:
            return
        while self._held and not self.is_full:
            if self._name_at is None:
                start, self._name_at = self._find_opener(is_last)
                before = self._release(start)
                if self._has_strayed(before):
                    self.is_full = True
                    return
                if before:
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
                self._held, self._name_at, self._controls = self._held[scanner.at :], None, []
                yield from self._accept(name, well_formed(as_json(arguments)))

    def _has_strayed(self, text: str) -> bool:
        """After a forced call, only another may follow: not prose, nor endless white space."""
        is_idling = self._name_at is None and len(self._held) > len(self._markers)
        return self.calling.is_forced and self.count > 0 and (bool(text) or is_idling)

    def _accept(self, name: str, arguments: str) -> Iterator[ToolCall]:
        calling = self.calling
        if calling.is_forced and (name, arguments) in self._made:
            self.is_full, self.warnings = True, [REPEATED]
            return
        self._made.append((name, arguments))
        self._follows_call = True
        self.is_full = not calling.is_parallel
        if calling.is_forced and self.count == MOST_FORCED_CALLS:
            self.is_full, self.warnings = True, [f"The reply was ended after {self.count} calls."]
        digest = hashlib.sha256(f"{self._origin} {self.count}".encode()).hexdigest()
        yield ToolCall(f"call_{digest[:24]}", name, arguments)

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

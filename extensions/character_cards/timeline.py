"""Whether an entry fires, given the chat. Nothing is remembered: earlier replies are scanned again.

A moment is the number of messages that the chat had when a reply was asked for.
"""

import bisect
import enum
import functools

from .entries import Entry
from .keys import Haystack, Keys
from .macros import Macros
from .scene import Scene

REPLAY_LIMIT = 100_000  # about how many earlier scans a reply may cost
SHALLOW = 20  # messages


class Phase(enum.Enum):
    FREE = enum.auto()
    STICKY = enum.auto()
    COOLING = enum.auto()


class Timeline:
    def __init__(self, scene: Scene, macros: Macros) -> None:
        self._scene, self._macros = scene, macros
        self.keys = Keys(macros.expand, scene.check_time)
        self.now = len(scene.chat)
        self._replies = [at for at, each in enumerate(scene.chat) if each.role == "assistant"]
        self._moments = [*filter(None, self._replies), self.now]  # nobody asked for a greeting
        self._shallow = functools.lru_cache(maxsize=512)(self._haystack)
        self._deep = functools.lru_cache(maxsize=8)(self._haystack)  # each may be the whole chat

    def haystack(self, moment: int, depth: int, lore: str = "") -> Haystack:
        return (self._shallow if depth <= SHALLOW else self._deep)(moment, depth, lore)

    def triggers(self, entry: Entry, moment: int, lore: str = "") -> bool:
        """By its keys and its conditions. `lore` is the text of the entries that have fired."""
        replies = bisect.bisect_left(self._replies, moment)
        if moment < entry.delay or replies < entry.after_replies or replies % entry.every_replies:
            return False
        if entry.greeting is not None and entry.greeting != self._greeting:
            return False
        return self.keys.match(entry, self.haystack(moment, entry.scan_depth, lore))

    def is_lucky(self, entry: Entry, moment: int) -> bool:
        if entry.chance >= 100:
            return True
        dice = self._scene.dice
        if entry.sticky or entry.cooldown:  # later replies must find the same throw
            dice = self._scene.lasting_dice(entry.content[:200], moment)
        return dice.random() * 100 < entry.chance

    def phases(self, entries: list[Entry]) -> dict[Entry, Phase]:
        """Of those that are sticky or have a cooldown."""
        timed = [e for e in entries if (e.sticky or e.cooldown) and not e.recursion_level]
        reach = max(8, REPLAY_LIMIT // (len(timed) or 1))
        start = max(0, len(self._moments) // reach - 1) * reach  # in steps, to keep their rhythm
        return {entry: self._phase(entry, self._moments[start:-1]) for entry in timed}

    def _phase(self, entry: Entry, earlier: list[int]) -> Phase:
        # Go back to a lull so long that nothing before it can matter, and play on from there.
        triggered = [self.now]
        for moment in reversed(earlier):
            if self._free_at(entry, moment) <= triggered[-1]:
                break
            if self.triggers(entry, moment) and self.is_lucky(entry, moment):
                triggered.append(moment)
        fired = None
        for moment in reversed(triggered[1:]):
            if fired is None or moment >= self._free_at(entry, fired):
                fired = moment
        if fired is None or self.now >= self._free_at(entry, fired):
            return Phase.FREE
        return Phase.STICKY if self.now < fired + entry.sticky else Phase.COOLING

    def _free_at(self, entry: Entry, fired: int) -> int:
        """The cooldown is counted from the first reply that it no longer sticks to."""
        unstuck = fired + entry.sticky
        if unstuck <= self.now:
            unstuck = self._moments[bisect.bisect_left(self._moments, unstuck)]
        return unstuck + entry.cooldown

    def _haystack(self, moment: int, depth: int, lore: str) -> Haystack:
        """As SillyTavern writes it, since patterns rely on that: newest first, each after \\x01."""
        self._scene.check_time()
        names = {"user": self._scene.user, "assistant": self._scene.char}
        recent = reversed(self._scene.chat[max(0, moment - depth) : moment])
        lines = [f"{names.get(each.role, each.name)}: {each.content.strip()}" for each in recent]
        return Haystack("\n".join(f"\x01{line}" for line in [*lines, lore] if line))

    @functools.cached_property
    def _greeting(self) -> int:
        """The number of the greeting that the chat's opening is most like."""
        if self._replies[:1] != [0]:
            return 0
        opening = set(self._scene.chat[0].content.split())
        versions = map(self._macros.expand, self._scene.greetings)
        differences = [len(opening ^ set(text.split())) for text in versions]
        return differences.index(min(differences))

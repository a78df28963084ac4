"""Chooses the lore for one reply, in rounds: first from the chat, then from the lore chosen."""

from collections import defaultdict

from modules.extensions.hooks import Settings

from .budget import Budget, Lore
from .entries import Entry, read_entries
from .macros import Macros
from .scene import Scene
from .timeline import Phase, Timeline

ROUND_LIMIT = 16


def choose_lore(scene: Scene, macros: Macros, settings: Settings) -> list[Lore]:
    """In insertion order."""
    entries = [*read_entries(scene.turn.cast.lorebooks, settings)]
    budget = Budget(scene, macros, scene.turn.context * settings["lore_budget"] // 100)
    _Search(scene, Timeline(scene, macros), entries).fill(budget)
    places = {entry: (entry.order, index) for index, entry in enumerate(entries)}
    return sorted(budget.kept, key=lambda lore: places[lore.entry])


class _Search:
    def __init__(self, scene: Scene, timeline: Timeline, entries: list[Entry]) -> None:
        self._dice, self._timeline = scene.dice, timeline
        phases = timeline.phases(entries)
        self._sticky = {entry for entry, phase in phases.items() if phase is Phase.STICKY}
        self._waiting = [entry for entry in entries if phases.get(entry) is not Phase.COOLING]
        self._lore = ""

    def fill(self, budget: Budget) -> None:
        levels = sorted({entry.recursion_level for entry in self._waiting} - {0}) or [1]
        for number in range(ROUND_LIMIT):
            found = self._found(levels[0] if number else 0)
            winners = self._winners(found, {g for lore in budget.kept for g in lore.entry.groups})
            added = budget.admit([entry for entry in winners if self._is_lucky(entry)])
            leads = [each for each in added if each.entry.triggers_others]
            self._lore += "".join(
                f"{x}\n" for each in leads for x in (each.text, *each.hidden_keys)
            )
            if not leads:
                levels.pop(0)
            if budget.is_spent or not levels:
                return

    def _found(self, level: int) -> list[Entry]:
        """Each gets one chance. Level 0 is the round that sees only the chat."""
        timeline = self._timeline
        found = dict.fromkeys(
            entry
            for entry in self._waiting
            if entry in self._sticky
            or (
                entry.recursion_level <= level
                and (entry.is_recursive or not level)
                and timeline.triggers(entry, timeline.now, self._lore)
            )
        )
        self._waiting = [entry for entry in self._waiting if entry not in found]
        return sorted(found, key=self._claim, reverse=True)

    def _claim(self, entry: Entry) -> tuple[float, ...]:
        """On the budget. Steady lore comes first, or other lore could change the prompt's start."""
        timeline = self._timeline
        is_topical = timeline.keys.match(entry, timeline.haystack(timeline.now, 1))
        return entry.is_steady, entry in self._sticky, entry.priority, is_topical

    def _is_lucky(self, entry: Entry) -> bool:
        return entry in self._sticky or self._timeline.is_lucky(entry, self._timeline.now)

    def _winners(self, found: list[Entry], taken: set[str]) -> list[Entry]:
        """At most one of each group."""
        groups = defaultdict(list)
        for entry in found:
            for name in entry.groups:
                groups[name].append(entry)
        losers = {entry for name in taken for entry in groups.get(name, ())}
        for members in groups.values():
            if rivals := [entry for entry in members if entry not in losers]:
                losers |= {*rivals} - {self._winner(rivals)}
        return [entry for entry in found if entry not in losers]

    def _winner(self, rivals: list[Entry]) -> Entry:
        if stuck := [entry for entry in rivals if entry in self._sticky]:
            return stuck[0]
        if any(entry.is_scored for entry in rivals):
            scores = {entry: self._score(entry) for entry in rivals}
            best = max(scores.values())
            rivals = [entry for entry in rivals if not entry.is_scored or scores[entry] == best]
        if preferred := [entry for entry in rivals if entry.overrides_group]:
            return max(preferred, key=lambda entry: entry.order)
        weights = [entry.weight for entry in rivals]
        return self._dice.choices(rivals, weights)[0] if any(weights) else rivals[0]

    def _score(self, entry: Entry) -> int:
        timeline = self._timeline
        haystack = timeline.haystack(timeline.now, entry.scan_depth, self._lore)
        return timeline.keys.score(entry, haystack)

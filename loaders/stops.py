"""Finds stop strings in text that arrives in pieces."""

from collections.abc import Sequence


def split_unfinished(text: str, markers: Sequence[str]) -> tuple[str, str]:
    """Splits off the longest ending of `text` that could still grow into a marker."""
    longest = max(map(len, markers), default=0)
    for start in range(max(0, len(text) - longest + 1), len(text)):
        ending = text[start:]
        if any(marker.startswith(ending) for marker in markers):
            return text[:start], ending
    return text, ""


class StopFilter:
    """Passes text on up to the first stop string, and never any part of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [*filter(None, stops)]
        self._firsts = {stop[0] for stop in self._stops}
        self._held = ""
        self.stopped_at = ""

    def hold(self, text: str) -> None:
        """Begins after what may be the start of a stop string."""
        self._held = text

    def feed(self, text: str) -> str:
        if not self._held and self._firsts.isdisjoint(text):
            return text
        text = self._held + text
        found = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            # The one that ends first wins, so that the result does not depend on the pieces.
            end, start = min(found)
            self.stopped_at, self._held = text[start:end], ""
            return text[:start]
        ready, self._held = split_unfinished(text, self._stops)
        return ready

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held

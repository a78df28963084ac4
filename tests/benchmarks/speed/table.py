"""The rows of the table, and their verdicts."""

import operator
import statistics
from dataclasses import dataclass

from tests.benchmarks.speed.pairing import Spread

COLUMNS = (
    *("Workload", "Peer", "Loadstone", "Peer's", "Ratio (range)", "Rounds"),
    *("Target", "Result", "Of the bandwidth limit"),
)
TIMES, SHARE, MORE, SECONDS, RATE = "{:.2f}x", "{:.1%}", "{:+.1%}", "{:.2f} s", "{:.1f} tok/s"
_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    bound: str
    value: float

    def is_met_by(self, value):
        return _BOUNDS[self.bound](value, self.value)


@dataclass(frozen=True)
class Row:
    """With a peer, the target is for the median ratio. With none, it is for our worst figure."""

    workload: str
    ours: list[float]
    unit: str
    peer: str = ""
    theirs: list[float] = ()
    target: Target | None = None
    ratio_as: str = TIMES
    limit: float | None = None  # the rate at which reading memory would take all of the time
    places: tuple[str, str] = ("", "")  # where each side ran
    note: str = ""

    def __str__(self):
        return line(self._against_peer() if self.peer else self._alone())

    def _alone(self):
        worst, figure = max(self.ours), self._figure(self.ours)
        figure += f", at worst {self.unit.format(worst)}" * (len(self.ours) > 1)
        verdict = self._verdict(worst, self.unit)
        return self.workload, "", figure, "", "", len(self.ours), *verdict, ""

    def _against_peer(self):
        figures = self.workload, self.peer, self._figure(self.ours), self._figure(self.theirs)
        if self.places[0] != self.places[1]:
            refusal = "None: ours ran on {}, the peer on {}".format(*self.places)
            return *figures, refusal, len(self.ours), "", "", ""
        ratios = Spread.of_ratios(self.ours, self.theirs)
        if self.ratio_as == MORE:
            ratios = Spread(tuple(each - 1 for each in ratios.values))
        ends = min(ratios.values), max(ratios.values)
        form = "{} ({} to {})" if len(self.ours) > 1 else "{}"
        ratio = form.format(*map(self.ratio_as.format, (ratios.median, *ends)))
        target, result = self._verdict(ratios.median, self.ratio_as)
        if self.target and len(set(map(self.target.is_met_by, ratios.interval or ends))) > 1:
            result += ", within the noise"
        return *figures, ratio, len(self.ours), target, result, self._shares()

    def _figure(self, values):
        return self.unit.format(statistics.median(values))

    def _verdict(self, value, form):
        if not self.target:
            return "", ""
        wanted = f"{self.target.bound} {form.format(self.target.value)}".replace(".0%", "%")
        return wanted, "met" if self.target.is_met_by(value) else "**missed**"

    def _shares(self):
        if not self.limit:
            return ""
        ours, theirs = (statistics.median(each) / self.limit for each in (self.ours, self.theirs))
        return f"{ours:.0%}, peer {theirs:.0%}"


def line(cells):
    return f"| {' | '.join(map(str, cells))} |"


def heading():
    return line(COLUMNS) + "\n" + "|---" * len(COLUMNS) + "|"

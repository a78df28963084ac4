"""Says whether a rival beats the settings so far by more than the noise. Pure."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

FEWEST_ROUNDS, MOST_ROUNDS = 3, 6
LEAST_GAIN = 0.03  # below it, a change of the answers' rounding is not worth having
HOPELESS = 0.7  # in one round
# Student's t at 97.5%, by the number of rounds.
_SPREADS = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57}


@dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    reading: float
    writing: float

    @property
    def score(self) -> float:
        """Writing counts three times, since most of a chat's prompt comes from the cache."""
        return (math.log(self.reading) + 3 * math.log(self.writing)) / 4


Round = tuple[Speed, Speed]  # the rival's, and that of the settings so far


@dataclass(frozen=True)
class Judgement:
    gain: float  # the share by which the rival is faster
    noise: float
    has_won: bool
    is_settled: bool  # another round would tell no more

    @property
    def reason(self) -> str:
        if self.gain < 0:
            return (
                f"It is {-self.gain:.0%} slower." if self.gain < -LEAST_GAIN else "It is no faster."
            )
        if self.has_won:
            return f"It is {self.gain:.0%} faster, and the noise is {self.noise:.0%}."
        if self.gain <= LEAST_GAIN:
            return "It is no faster."
        return f"Its lead of {self.gain:.0%} may be noise."


def judge(rounds: Sequence[Round]) -> Judgement:
    """Each round is compared within itself, so a machine whose speed drifts favours neither."""
    leads, count = [rival.score - own.score for rival, own in rounds], len(rounds)
    lead = statistics.mean(leads)
    noise = _SPREADS[count] * statistics.stdev(leads) / math.sqrt(count) if count > 1 else math.inf
    has_won = count >= FEWEST_ROUNDS and lead > max(noise, math.log1p(LEAST_GAIN))
    has_lost = lead < math.log({1: HOPELESS, 2: 1}.get(count, 1 + LEAST_GAIN))
    is_settled = has_won or has_lost or count == MOST_ROUNDS
    return Judgement(math.expm1(lead), math.expm1(noise), has_won, is_settled)

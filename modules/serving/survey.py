"""The machine and the models on it at one moment, and who must go to make room for another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loaders.hardware import Hardware
from modules.serving import room
from modules.serving.pool import Pool
from modules.serving.resident import Resident


@dataclass(frozen=True)
class Survey:
    hardware: Hardware
    claims: dict[Resident, room.Claim]
    busy: frozenset[Resident]
    is_steady: bool  # no model was half loaded or half gone, so the figures add up

    @staticmethod
    def of(pool: Pool, probe: Callable[[], Hardware]) -> "Survey":
        before = pool.residents
        claims = {r: room.Claim.of(r.loaded) for r in pool.in_memory if r.loaded and r.is_ready}
        hardware = probe()
        given_room = (each for each in (*before, *pool.residents) if room.takes_memory(each.plan))
        is_steady = all(each in claims and each.is_ready for each in given_room)
        return Survey(hardware, claims, frozenset(each for each in claims if each.busy), is_steady)

    @property
    def alone(self) -> Hardware:
        return self.without(list(self.claims))

    @property
    def is_out_of_date(self) -> bool:
        return any(not each.is_ready or each.busy != (each in self.busy) for each in self.claims)

    def without(self, leaving: Sequence[Resident]) -> Hardware:
        staying = [claim for each, claim in self.claims.items() if each not in leaving]
        return room.left(self.hardware, [self.claims[each] for each in leaving], staying)

    def who_must_go(self, is_enough: Callable[[Hardware], bool]) -> Sequence[Resident] | None:
        """Idle ones before busy ones, and the least recently used first.

        None if a private one is in the way, since only its holder can end it.
        """

        def suffice(leaving: Sequence[Resident]) -> bool:
            return len(leaving) == len(self.claims) or is_enough(self.without(leaving))

        def order(each: Resident) -> tuple[bool, bool, float]:
            return each in self.busy, not (each.is_retired or each.is_draining), each.used_at

        return room.fewest(sorted((r for r in self.claims if not r.is_private), key=order), suffice)

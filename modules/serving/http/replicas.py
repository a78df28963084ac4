"""Shares requests among the replicas of one model, and keeps track of which are up."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from loaders.errors import LoadstoneError
from modules.serving.http.refusals import SERVER_FAULTS, UNREACHABLE
from modules.serving.http.replica import Replica

Result = TypeVar("Result")

CHECK_EVERY_SECONDS = 3.0
CHECK_SECONDS = 10.0
USUAL_SLOTS = 16  # replies at once, where a server does not say


class Replicas:
    def __init__(self, addresses: Sequence[str], key: str) -> None:
        self.all = [Replica(address, key) for address in addresses]

    async def use(
        self, work: Callable[[Replica], Awaitable[Result]], may_retry: Callable[[], bool]
    ) -> Result:
        """On the least busy one, and then on others. One that is down is the last resort.

        Of equals the first is taken, so that a lone chat finds its prompt in that one's cache.
        """
        untried: list[Replica] = list(self.all)
        failures: list[LoadstoneError] = []
        while untried:
            replica = min(untried, key=lambda each: (not each.is_up, each.load))
            untried.remove(replica)
            replica.load += 1
            try:
                result = await work(replica)
                replica.is_up = True
                return result
            except LoadstoneError as error:
                replica.is_up = error.code != UNREACHABLE
                if error.code not in SERVER_FAULTS or not may_retry():
                    raise
                failures.append(error)
            finally:
                replica.load -= 1
        raise joined(failures)

    async def watch(self, health: str) -> None:
        """Until it is cancelled. A lone address is tried whatever its health, so it is let be."""

        async def follow(replica: Replica) -> None:
            while True:
                await replica.check(health, CHECK_SECONDS)
                await asyncio.sleep(CHECK_EVERY_SECONDS)

        if len(self.all) > 1:
            await asyncio.gather(*map(follow, self.all))

    async def close(self) -> None:
        for replica in self.all:
            await replica.close()


def joined(failures: Sequence[LoadstoneError]) -> LoadstoneError:
    """One that was there says most about what to do."""
    telling = next((each for each in failures if each.code != UNREACHABLE), failures[0])
    return LoadstoneError("\n".join(map(str, failures)), telling.code)

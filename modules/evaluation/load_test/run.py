"""Sends each question at its time, and gives the run's figures."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.evaluation.load_test.client import Endpoint
from modules.evaluation.load_test.figures import Outcome, figures
from modules.evaluation.load_test.workload import Question
from modules.progress import Report

WARM_UP = Question("Hello.", 4)


async def load_test(
    endpoint: Endpoint,
    model: str | None,
    schedule: Sequence[tuple[float, Question]],
    concurrency: int | None,
    report: Report,
) -> dict[str, Any]:
    """`schedule` is in seconds from the start. A wait for a free place is not timed."""
    places, outcomes = asyncio.Semaphore(concurrency or len(schedule)), list[Outcome]()
    async with endpoint.connect() as http:
        name = model or await endpoint.first_model(http)
        report(Progress("Warming up"))  # the server may have to load the model
        if problem := (await endpoint.ask(http, name, WARM_UP)).problem:
            raise LoadstoneError(f"{endpoint.base} did not answer a first request. {problem}")

        async def send(question: Question) -> None:
            try:
                outcomes.append(await endpoint.ask(http, name, question))
            finally:
                places.release()
            report(Progress("Measuring", len(outcomes) / len(schedule)))

        report(Progress("Measuring", 0))
        start = time.perf_counter()
        async with asyncio.TaskGroup() as tasks:
            for due, question in schedule:
                await asyncio.sleep(start + due - time.perf_counter())
                await places.acquire()
                tasks.create_task(send(question))
        return {"model": name, **figures(outcomes, time.perf_counter() - start)}

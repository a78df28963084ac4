"""How often a reply's events wake the event loop, which takes a core from the model."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Failure
from modules.serving import backend
from modules.serving.backend import Events


def run(coroutine):
    with ThreadPoolExecutor(1) as pool:  # Playwright may hold this thread's loop
        pool.submit(asyncio.run, coroutine).result()


async def settled():
    for _ in range(10):
        await asyncio.sleep(0)


def test_text_that_follows_text_waits_for_the_rest_or_the_end(monkeypatch):
    monkeypatch.setattr(backend, "REST_SECONDS", 3600)
    events, seen = Events(lambda: None), []

    async def read():
        async for event in events:
            seen.append(event)

    async def write():
        reader = asyncio.create_task(read())
        for event in (Accepted(0, 0), Delta("a"), Delta("b"), Delta("c")):
            events.put(event)
            await settled()
        assert seen[1:] == [Delta("a")]
        events.put(Failure("Gone.", "failed"))
        with pytest.raises(LoadstoneError, match="Gone"):
            await asyncio.wait_for(reader, 60)

    run(write())
    assert seen[1:] == [Delta("a"), Delta("b"), Delta("c")]


def test_text_arrives_though_nothing_follows_it():
    async def converse():
        events = Events(lambda: None)
        reader = aiter(events)
        for text in "abc":
            arrival = asyncio.ensure_future(anext(reader))
            await settled()
            events.put(Delta(text))
            assert await asyncio.wait_for(arrival, 60) == Delta(text)

    run(converse())

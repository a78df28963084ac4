"""Waits for the network on another thread, so that a stalled download can still be cancelled."""

import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from typing import TypeVar

PULSE_SECONDS = 0.25
MOST_AHEAD = 16  # blocks

T = TypeVar("T")


def awaited(work: Callable[[], T], meanwhile: Callable[[], None]) -> T:
    """If `meanwhile` raises, the work is left to end by itself. So it must write nothing."""
    outcome = _begun(work)
    while not wait([outcome], PULSE_SECONDS).done:
        meanwhile()
    return outcome.result()


def with_pulse(blocks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """The same blocks, with an empty one for each pause."""
    arrived: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    room, is_wanted = threading.Semaphore(MOST_AHEAD), True

    def read() -> None:
        try:
            for block in blocks:
                arrived.put(block)
                if room.acquire() and not is_wanted:
                    blocks.close()
        finally:
            arrived.put(None)

    reading = _begun(read)
    try:
        while True:
            try:
                if (block := arrived.get(timeout=PULSE_SECONDS)) is None:
                    return reading.result()
                room.release()
            except queue.Empty:
                block = b""
            yield block
    finally:
        is_wanted = False
        room.release()


def _begun(work: Callable[[], T]) -> Future[T]:
    """Not in an executor, whose threads Python waits for as it exits."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome

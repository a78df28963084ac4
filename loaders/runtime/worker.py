"""A worker process: requests on stdin, events on stdout, its log on stderr."""

import ctypes
import faulthandler
import functools
import os
import queue
import signal
import sys
import threading
from typing import BinaryIO

from loaders import lending, protocol
from loaders.runtime.pulse import Pulse

_SET_PARENT_DEATH_SIGNAL = 1


def main() -> None:
    if sys.platform == "linux":  # even if it is stopped, or native code lets no other thread run
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    requests, events = _claim_pipes()
    faulthandler.enable()
    lending.borrow()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches us too; the app decides
    inbox: queue.Queue[tuple[int, protocol.Request]] = queue.Queue()
    threading.Thread(target=_read, args=(requests, inbox), daemon=True).start()

    def send(request_id: int, event: protocol.Event) -> None:
        events.write(protocol.encode(request_id, event))
        events.flush()

    def unread() -> list[protocol.Request]:
        return [request for _, request in inbox.queue.copy()]

    # These import numpy, so only once the pipes are safe.
    from loaders.runtime.embedding import EmbeddingService
    from loaders.runtime.service import Service

    service: Service | EmbeddingService = Service(send, unread)
    pulse = Pulse(functools.partial(send, 0))
    while True:
        while not (service.busy and inbox.empty()):
            request_id, request = inbox.get()
            if isinstance(request, protocol.Load) and request.embeds:
                service = EmbeddingService(send)
            pulse.note_request(request)
            service.handle(request_id, request)
            pulse.note_turn(is_busy=service.busy)
        service.step()
        pulse.note_turn(is_busy=service.busy)


def _claim_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Moves the protocol to private descriptors.

    Native code prints to stdout, and on Windows a thread that reads stdin can hang an import.
    """
    requests, events = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return requests, events


def _read(requests: BinaryIO, inbox: queue.Queue[tuple[int, protocol.Request]]) -> None:
    try:
        for line in requests:
            inbox.put(protocol.decode(line))
    finally:
        os._exit(0)  # the app has let go or died; even a load in progress must not outlive it

"""Reads a server's output: how far its start has come, and why it stopped."""

import logging
import re
from collections import deque
from collections.abc import Mapping

from loaders.protocol import Failure, Progress
from modules.serving.worker_process import KILLED, LOG_TAIL_LINES, describe_crash

MOST_CAUSES = 3
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PERCENT = re.compile(r"(\d{1,3})%")
_RAISED = re.compile(r"\b\w*(?:Error|Exception): .+|\berror: .+")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|not enough memory|no available memory|less than desired GPU memory"
    r"|available KV cache memory",
    re.IGNORECASE,
)

log = logging.getLogger("loadstone.server")


class ServerLog:
    def __init__(self, first: str, stages: Mapping[str, str], key: str) -> None:
        self.progress = Progress(first)
        self._stages, self._key = stages, key
        self._tail: deque[str] = deque(maxlen=LOG_TAIL_LINES)
        self._causes: deque[str] = deque(maxlen=MOST_CAUSES)

    def add(self, line: str) -> None:
        if not (line := _COLOUR.sub("", line).replace(self._key, "KEY").strip()):
            return
        log.debug("%s", line)
        self._tail.append(line[:300])
        if (raised := _RAISED.search(line)) and raised[0][:500] not in self._causes:
            self._causes.append(raised[0][:500])
        if stage := next((stage for text, stage in self._stages.items() if text in line), None):
            percent = _PERCENT.search(line)
            self.progress = Progress(stage, min(int(percent[1]) / 100, 1) if percent else None)

    def forget_causes(self) -> None:
        """What it has survived is no cause of a later death."""
        self._causes.clear()

    def failure(self, status: int) -> Failure:
        """The cause is often far above the log's end, since each parent reports its child's."""
        tail = list(self._tail)
        earlier = [cause for cause in list(self._causes) if cause[:100] not in "\n".join(tail)]
        message = describe_crash(status, [*earlier, *["..."] * bool(earlier), *tail])
        lacked_memory = status == KILLED or _OUT_OF_MEMORY.search(message)
        return Failure(message, "out_of_memory" if lacked_memory else "worker_crashed")

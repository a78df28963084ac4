"""An OpenAI-compatible server on loopback that answers as it is told to."""

import json
import select
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from tests.support.loopback import LoopbackServer

KEY = "sk-marker-0123456789abcdef"
DONE = "[DONE]"
USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}


def chunk(content=None, finish=None, **delta):
    delta = delta | ({} if content is None else {"content": content})
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def saying(*texts):
    return [*map(chunk, texts), chunk(finish="stop"), USAGE, DONE]


def fussy(body):
    """Refuses standard fields one at a time, as hosted providers do."""
    refusals = {
        "max_tokens": "'max_tokens' is not supported here. Use 'max_completion_tokens' instead.",
        "seed": 'Unknown name "seed": Cannot find field.',
        "presence_penalty": "This model does not take presence_penalty.",
    }
    words = next((words for name, words in refusals.items() if name in body), None)
    return (400, {"error": {"message": words}}) if words else saying("Hello")


class MockServer(LoopbackServer):
    """An answer is a status with a body and perhaps headers, or a list of events to stream.

    Among events, a `threading.Event` holds the stream until it is set or the client leaves.
    """

    request_queue_size = 1024

    def __init__(self, answer=None, models=({"id": "mock"},)):  # noqa: B006
        super().__init__(_Handler)
        self.answer = saying("Hello", " there") if answer is None else answer  # or a function
        self.routes = {"/v1/models": (200, {"data": list(models)})}
        self.bodies, self.keys, self.leavers = [], [], []


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(self.server.routes.get(self.path, (404, {})), None)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path in self.server.routes or not self.path.startswith("/v1/"):
            return self._answer(self.server.routes.get(self.path, (404, {})), body)
        self.server.bodies.append(body)
        return self._answer(self.server.answer, body)

    def _answer(self, answer, body):
        self.server.keys.append(self.headers["Authorization"])
        answer = answer(body) if callable(answer) else answer
        with suppress(ConnectionError):
            self._stream(answer) if isinstance(answer, list) else self._whole(*answer)

    def _whole(self, status, body, headers=()):
        self._begin(status, {"Content-Type": "application/json", **dict(headers)})
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def _stream(self, events):
        self._begin(200, {"Content-Type": "text/event-stream"})
        for event in events:
            if isinstance(event, threading.Event):
                while not event.wait(0.25):
                    if select.select([self.connection], [], [], 0)[0]:
                        return self.server.leavers.append(self.path)
            else:
                text = event if isinstance(event, str) else json.dumps(event)
                self.wfile.write(f"data: {text}\r\n\r\n".encode())
        return None

    def _begin(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass

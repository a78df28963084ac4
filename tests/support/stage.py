"""The real page and a real model in this process, where a test can speak in the model's place."""

import queue
import socket
from contextlib import contextmanager

from loaders.protocol import Accepted, Delta, Done
from modules.chat.chats import Chat, StoredMessage, WholeChat
from modules.cli.access import Access
from modules.cli.webserver import WebServer, create_app
from modules.services import Services
from modules.serving.backend import Events
from tests.support.product import wait_until


class Cue:
    """One request to the model, which goes no further than the test tells it to."""

    def __init__(self, request):
        self.request, self.was_cancelled = request, False
        self.events = Events(self._cancel)

    def _cancel(self):
        self.was_cancelled = True
        self.end(reason="cancelled")

    def accept(self, dropped=0):
        self.events.put(Accepted(9, dropped))

    def say(self, text="", reasoning=""):
        self.events.put(Delta(text, reasoning))

    def end(self, text="", reason="stop"):
        self.say(text)
        self.events.put(Done(reason, 9, 0, 3, 1, 0.25, 42.0))


class Stage:
    def __init__(self, services, url):
        self.services, self.url, self.store = services, url, services.store
        loaded = services.manager.status.loaded
        self.backend = loaded and loaded.backend
        self._cues = queue.SimpleQueue()

    def generate(self, request):
        self._cues.put(cue := Cue(request))
        return cue.events

    def wait(self, page, check):
        """The page is kept turning meanwhile, since Playwright works only while it is called."""
        wait_until(lambda: page.wait_for_timeout(1) or check(), 60)

    def cue(self, page):
        self.wait(page, self._cues.qsize)
        return self._cues.get()

    def clear(self):
        self.services.conversations.writer.stop(None)
        self._cues = queue.SimpleQueue()

    def texts(self, chat_id):
        store = self.services.archive.store_of(chat_id)
        return [message.content for message in store.branch(chat_id)]


def add_chat(store, texts, **fields):
    """The user speaks first, and then they take turns."""
    messages = [
        StoredMessage(number, number - 1 or None, "user" if number % 2 else "assistant", text)
        for number, text in enumerate(texts, 1)
    ]
    return store.add(WholeChat(Chat("", texts[0][:40], **fields), messages))


@contextmanager
def staged(data, model=None, **options):
    services = Services(data)
    services.ahead.turn(False)  # or it would take a reply's cue
    if model:
        services.manager.load(services.library.at(model), {"threads": 1, **options})
    listener = socket.create_server(("127.0.0.1", 0))
    try:
        app = create_app(services, lambda: True, str(data / "scratch"), None)
        with WebServer(listener, app, services, Access(None, None, (), ()), lambda: True):
            yield Stage(services, f"http://127.0.0.1:{listener.getsockname()[1]}")
    finally:
        services.conversations.close()
        services.manager.unload()

"""Chats over a real store, with the test in the model's place."""

import queue
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace as Fields

from loaders.protocol import Capabilities, Delta, Done
from modules.chat.conversations import Conversations
from modules.services import Services
from modules.serving.backend import Events
from tests.support.product import wait_until


def done(reason="stop"):
    return Done(reason, 1, 0, 1, 1, 0.0, 0.0)


def erase_chat(store, chat_id):
    """As a deletion does, once it can no longer be undone."""
    store.update(chat_id, deleted_at=0)
    store.purge(0)


@contextmanager
def full_disk(store):
    """SQLite's own refusal to grow, with no page left spare."""
    store.run("VACUUM")
    store.run("PRAGMA max_page_count = 1")
    yield
    store.run(f"PRAGMA max_page_count = {2**30}")


class App:
    def __init__(self, path, extensions=()):
        services = Services(path.parent, extensions=extensions)
        self.extensions = services.extensions
        self.store, self.archive = services.store, services.archive
        self.replies, self.ledger = replace(services.replies, manager=self), services.ledger
        self.chats = Conversations(self.archive, self.replies)
        self.started, self.holds = queue.SimpleQueue(), {}
        self.draft = None
        self.capabilities = Capabilities(4096, True, "f16")

    def using(self, *_):
        model = Fields(
            name="m",
            path=Path("m"),
            files=(),
            size=0,
            facts=Fields(format="safetensors", served=None),
        )
        plan = Fields(loader=Fields(id="l"), placement=Fields(gpus=()), settings={}, repack=None)
        vars(plan).update(ctx_size=4096, cache_type="f16", threads=1, deterministic=False)
        plan.speculates = False
        loaded = Fields(model=model, warnings=(), plan=plan, backend=self, environment=None)
        loaded.draft = self.draft
        return nullcontext(loaded)

    def count_tokens(self, texts):
        return [len(text) for text in texts]

    def generate(self, request):
        events = Events(lambda: events.put(done("cancelled")))
        self.started.put((request, events))
        return events

    def send(self, text, chat_id=None):
        chat_id = self.chats.send(
            chat_id, self.archive.chat(chat_id).leaf_id if chat_id else None, text
        )
        return chat_id, self.started.get(timeout=10)[1]

    def end(self, chat_id, events, *sent):
        for event in sent:
            events.put(event)
        wait_until(lambda: not self.chats.is_replying(chat_id))

    def turn(self, text, answer, chat_id=None):
        chat_id, events = self.send(text, chat_id)
        self.end(chat_id, events, Delta(answer), done())
        return chat_id

    def last(self, chat_id):
        return self.chats.messages(chat_id, 1)[0]

    def texts(self, chat_id):
        return [message.content for message in self.store.branch(chat_id)]

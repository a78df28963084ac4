"""Saved chats, driven through the routes that the page calls. Only these have a cache on disk."""

import json
import time
from dataclasses import dataclass

from modules.chat.chats import Setup
from modules.chat.store import ChatStore
from modules.storage.database import Database
from tests.benchmarks.speed.client import Unfair, checked_cold
from tests.benchmarks.speed.rig import Q4_0
from tests.support.stage import add_chat

FRAMING = 5  # tokens that a template puts around a message


@dataclass(frozen=True)
class Turn:
    first_token_seconds: float
    prompt_tokens: int
    cached_tokens: int
    dropped_messages: int


class Page:
    def __init__(self, rig):
        self._rig, self._data = rig, rig.new_folder()
        self._store = ChatStore(Database(self._data / "loadstone.db"))
        self.set_reply_length(rig.sizes.short_reply)
        self.restart()

    def restart(self):
        rig = self._rig
        rig.stop()
        flags = "--ctx-size", rig.sizes.chat_context
        self.server = rig.loadstone(rig.gguf(Q4_0), *flags, data=self._data)
        self._post("watch")  # a page is drawn before anyone can type in it

    def set_reply_length(self, tokens):
        (presets := self._data / "presets").mkdir(exist_ok=True)
        settings = {"temperature": 0, "max_tokens": tokens, "ban_eos_token": True}
        (presets / "Balanced.yaml").write_text(json.dumps(settings))

    def new_chat(self, tokens):
        """One that the model has never read, which with a short question has about that many."""
        rig = self._rig
        turns = max(1, round(tokens / rig.sizes.turn))
        each = max(1, (tokens - 30) // (2 * turns) - FRAMING)
        texts = [rig.prompts.filler(self.server, each) for _ in range(2 * turns)]
        return add_chat(self._store, texts, setup=Setup(system=rig.prompts.system()))

    def question(self):
        return self._rig.prompts.story()[-1]["content"]

    def open(self, chat):
        self._post("watch", chat=chat)
        self._post("ahead", chat=chat, last=self.last(chat).id)

    def send(self, chat, text=None):
        return self._timed("send", chat, text or self.question())

    def send_cold(self, chat):
        self._rig.settle()
        turn = self.send(chat)
        return checked_cold(turn, turn.cached_tokens, turn.prompt_tokens)

    def regenerate(self, chat):
        return self._timed("regenerate", chat, "")

    def act(self, name, chat, text=""):
        last = self.last(chat).id
        self._post("act", name=name, chat=chat, last=last, message=last, text=text)

    def follow(self, chat):
        """Returns when its reply has ended."""
        while [each for each in self._post("watch", chat=chat) if "replying" in each][-1][
            "replying"
        ]:
            pass

    def last(self, chat):
        return self._store.branch(chat)[-1]

    def _timed(self, name, chat, text):
        """Frames come only ten times a second, so the first token is timed back from the end."""
        began = time.perf_counter()
        self.act(name, chat, text)
        self.follow(chat)
        seconds, done = time.perf_counter() - began, self.last(chat).details
        if "error" in done:
            raise Unfair(f"A reply failed: {done['error']}")
        if done["completion_tokens"] > 1:
            seconds -= (done["completion_tokens"] - 1) / done["tokens_per_second"]
        return Turn(seconds, done["prompt_tokens"], done["cached_tokens"], done["dropped_messages"])

    def _post(self, route, **body):
        response = self.server.http.post(f"/conversation/{route}", json=body, timeout=1800)
        lines = [json.loads(line) for line in response.raise_for_status().text.splitlines()]
        if "problem" in lines[-1]:
            raise Unfair(f"The page was refused: {lines[-1]['problem']}")
        return lines

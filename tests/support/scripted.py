"""An engine with no model behind it, for testing the logic above the engine."""

import re
import zlib
from collections import defaultdict

import numpy as np

from loaders.protocol import Delta, Generate, Message
from loaders.runtime.engine import EngineInfo, Vocabulary
from loaders.runtime.service import Service
from loaders.sampling import Sampling

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ("<s>", "</s>", "<|im_start|>", "<|im_end|>")


class ScriptedEngine:
    """Tokens are bytes, then control tokens, then the script's own pieces.

    It says its script and then `</s>`. With no script it writes letters that depend on all of a
    slot's cache, so a cache that is wrong in any place gives other text.
    """

    def __init__(self, script=None, *, template=CHATML, controls=CONTROLS, adds_bos=False, **info):
        self.pieces = [bytes([byte]) for byte in range(256)] + [text.encode() for text in controls]
        self.controls = {text: 256 + index for index, text in enumerate(controls)}
        self.script = None if script is None else [*map(self._token_for, script)]
        vocabulary = Vocabulary(
            template, self.controls, frozenset({257}), *controls[:2], adds_bos, len(self.pieces)
        )
        usual = {"context": 4096, "slots": 4, "batch_limit": 64, "can_batch": True}
        info = usual | {"can_rewind": True} | info
        self.info = EngineInfo(vocabulary=vocabulary, cache_type="f16", **info)
        self.caches = defaultdict(list)
        self.forwards = []

    def _token_for(self, piece):
        if piece in self.controls:
            return self.controls[piece]
        self.pieces.append(piece if isinstance(piece, bytes) else piece.encode())
        return len(self.pieces) - 1

    def encode(self, text, *, controls=True):
        if not controls:
            return list(text.encode())
        parts = re.split(f"({'|'.join(map(re.escape, self.controls))})", text)
        coded = (
            [self.controls[part]] if part in self.controls else part.encode() for part in parts
        )
        return [token for tokens in coded for token in tokens]

    def token_bytes(self, token):
        return self.pieces[token]

    def forward(self, runs):
        assert len({run.slot for run in runs}) == len(runs)
        assert sum(len(run.tokens) for run in runs) <= self.info.batch_limit
        self.forwards.append(runs)
        for run in runs:
            self.caches[run.slot] += run.tokens
        assert sum(map(len, self.caches.values())) <= self.info.context
        return [self._logits(run) for run in runs]

    def rewind(self, slot, length):
        if length < len(self.caches[slot]):
            del self.caches[slot][length if self.info.can_rewind else 0 :]
        return len(self.caches[slot])

    def _logits(self, run):
        logits = np.full((run.rows, len(self.pieces)), -100, dtype=np.float32)
        if run.rows and self.script is not None:
            logits[-1, self.script.pop(0) if self.script else 257] = 0
        elif run.rows:
            cache = self.caches[run.slot]
            for length, row in enumerate(logits, len(cache) - run.rows + 1):
                random = np.random.default_rng(zlib.crc32(repr(cache[:length]).encode()))
                row[ord("a") : ord("z") + 1] = random.normal(size=26)
        return logits


class Bench:
    """Drives a `Service` as a worker would, without the pipes."""

    def __init__(self, engine):
        self.engine = engine
        self.events = defaultdict(list)
        self.service = Service(lambda id_, event: self.events[id_].append(event))
        self.capabilities = self.service.attach(engine)

    def start(self, messages="Hi", **options):
        """Each option is a field of `Generate` or of `Sampling`."""
        own = {name: options.pop(name) for name in Generate.__annotations__ if name in options}
        if isinstance(messages, str):
            messages = [Message("user", messages)]
        sampling = Sampling(**{"temperature": 0} | options)
        id_ = len(self.events)
        self.events[id_] = []
        self.service.handle(id_, Generate(tuple(messages), sampling, **own))
        return Reply(id_, self.events[id_])

    def finish(self):
        while self.service.busy:
            self.service.step()

    def ask(self, *arguments, **options):
        reply = self.start(*arguments, **options)
        self.finish()
        return reply


class Reply:
    def __init__(self, id_, events):
        self.id, self.events = id_, events

    @property
    def deltas(self):
        return [event for event in self.events if isinstance(event, Delta)]

    @property
    def text(self):
        return "".join(delta.text for delta in self.deltas)

    @property
    def reasoning(self):
        return "".join(delta.reasoning for delta in self.deltas)

    @property
    def end(self):
        return self.events[-1]


def says(*script, engine=None, **options):
    return Bench(ScriptedEngine(script, **engine or {})).ask(**options)


def conversation(*roles):
    return [Message(role, f"text{index}.") for index, role in enumerate(roles)]

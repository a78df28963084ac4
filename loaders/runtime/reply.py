"""Turns a reply's tokens into text: whole characters, reasoning apart, nothing past a stop."""

import codecs
from collections.abc import Sequence

from loaders.protocol import Delta
from loaders.runtime.engine import Engine
from loaders.runtime.prompt import Prompt, PromptFormat
from loaders.runtime.reasoning import ReasoningSplitter
from loaders.runtime.text import StopFilter


class ReplyText:
    def __init__(
        self, engine: Engine, form: PromptFormat, prompt: Prompt, stops: Sequence[str]
    ) -> None:
        self._engine = engine
        self._form = form
        self._stops = (*stops, *form.stop_strings)
        self._controls = {id_: text for text, id_ in engine.info.vocabulary.control_tokens.items()}
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._splitter = ReasoningSplitter(form.reasoning, prompt.text)
        self.begin_answer = self._splitter.begin_answer
        if prompt.is_answering:
            self.begin_answer()
        # Stop strings apply to the answer alone: "\n" must not end a model that is still thinking.
        self._filter = StopFilter(self._stops)
        self.ended = False

    def add(self, token: int) -> Delta:
        control = self._controls.get(token)
        if token in self._form.end_tokens or (control and self._stops_at(control)):
            self.ended = True
            return Delta()
        if control and (self._splitter.answering or not self._form.reasoning.uses(control)):
            return Delta()
        delta = self._splitter.feed(self._utf8.decode(self._engine.token_bytes(token)))
        text = self._filter.feed(delta.text)
        self.ended = self._filter.stopped
        return Delta(text, delta.reasoning)

    def flush(self) -> Delta:
        """What was held back in case it became a marker. Half a character is dropped."""
        if self._filter.stopped:
            return Delta()
        delta = self._splitter.flush()
        return Delta(self._filter.feed(delta.text) + self._filter.flush(), delta.reasoning)

    def _stops_at(self, control: str) -> bool:
        return any(stop.strip().startswith(control) for stop in self._stops)

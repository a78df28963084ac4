"""Turns a reply's tokens into text: whole characters, reasoning apart, nothing past a stop."""

import codecs

from loaders.protocol import Delta, Generate
from loaders.runtime.engine import Engine
from loaders.runtime.prompt import Prompt
from loaders.runtime.reasoning import ReasoningSplitter
from loaders.runtime.text import StopFilter, split_unfinished


class ReplyText:
    def __init__(self, engine: Engine, prompt: Prompt, request: Generate) -> None:
        self._engine, self._prompt = engine, prompt
        self._stops = (*request.sampling.stop, *prompt.stop_strings)
        self._controls = {id_: text for text, id_ in engine.info.vocabulary.control_tokens.items()}
        self._shows_controls = request.is_raw  # where the user may write them too
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._splitter = ReasoningSplitter(prompt.style, prompt.text)
        self.begin_answer = self._splitter.begin_answer
        # Stop strings apply to the answer alone: "\n" must not end a model that is still thinking.
        self._filter = StopFilter(self._stops)
        self._owes_space = prompt.owes_space
        self._shown = Delta()  # the start of a marker, in which the reply was cut
        self.ended = False
        if prompt.is_answering:
            self.begin_answer()
            if request.resumes:
                self._shown = Delta(split_unfinished(request.prefill, self._stops)[1])
                self._filter.hold(self._shown.text)
        elif prompt.thought:
            self._shown = Delta("", split_unfinished(prompt.thought, [prompt.style.closer])[1])
            self._splitter.resume_thought(self._shown.reasoning)

    def add(self, token: int) -> Delta:
        control = self._controls.get(token)
        if token in self._prompt.end_tokens or (control and self._stops_at(control)):
            self.ended = True
            return Delta()
        if control and self._hides(control):
            return Delta()
        piece = self._utf8.decode(self._engine.token_bytes(token))
        if piece and self._owes_space:
            piece, self._owes_space = piece.removeprefix(" "), False
        delta = self._splitter.feed(piece)
        text = self._filter.feed(delta.text)
        self.ended = self._filter.stopped
        return self._unshown(text, delta.reasoning)

    def flush(self) -> Delta:
        """What was held back in case it became a marker. Half a character is dropped."""
        if self._filter.stopped:
            return Delta()
        delta = self._splitter.flush()
        return self._unshown(self._filter.feed(delta.text) + self._filter.flush(), delta.reasoning)

    def _unshown(self, text: str, reasoning: str) -> Delta:
        shown = self._shown
        self._shown = Delta(shown.text[len(text) :], shown.reasoning[len(reasoning) :])
        return Delta(text[len(shown.text) :], reasoning[len(shown.reasoning) :])

    def _hides(self, control: str) -> bool:
        is_marker = not self._splitter.answering and self._prompt.style.uses(control)
        return not (is_marker or self._shows_controls)

    def _stops_at(self, control: str) -> bool:
        return any(stop.strip().startswith(control) for stop in self._stops)

"""Turns a reply's tokens into text: whole characters, reasoning apart, nothing past a stop.

Calls are taken out before stop strings are looked for, so a stop string never cuts one.
"""

import codecs
import itertools

from loaders.protocol import Delta, Generate, ToolCall
from loaders.reasoning import ReasoningSplitter
from loaders.runtime.engine import Engine
from loaders.runtime.prompt import Prompt
from loaders.runtime.tools.reader import CallReader
from loaders.stops import StopFilter, split_unfinished


class ReplyText:
    def __init__(self, engine: Engine, prompt: Prompt, request: Generate, seed: int) -> None:
        self._engine, self._prompt = engine, prompt
        self._own_stops = request.sampling.stop
        self._stops = (*self._own_stops, *prompt.stop_strings)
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
        self.reasoning_tokens, self._reasoning_limit = 0, request.reasoning_limit
        self._closer = itertools.cycle(engine.encode(prompt.style.closer))
        calling = prompt.calling
        self.reader = CallReader(calling, f"{seed} {prompt.text}") if calling else None
        self.calls: list[ToolCall] = []  # for the caller to take. They follow the last delta
        self._control_stop = ""
        if prompt.is_answering:
            self.begin_answer()
            if request.resumes:
                self._shown = Delta(split_unfinished(request.prefill, self._stops)[1])
                self._filter.hold(self._shown.text)
        elif prompt.thought:
            self._shown = Delta("", split_unfinished(prompt.thought, [prompt.style.closer])[1])
            self._splitter.resume_thought(self._shown.reasoning)

    @property
    def stopped_at(self) -> str:
        """The request's stop string that ended it."""
        stop = self._filter.stopped_at or self._control_stop
        return stop if stop in self._own_stops else ""

    def forced_token(self) -> int | None:
        """Once the reasoning has reached its limit, the next token of the marker that ends it."""
        is_due = self._reasoning_limit and self.reasoning_tokens >= self._reasoning_limit
        return next(self._closer) if is_due and self._splitter.reasoning else None

    def add(self, token: int) -> Delta:
        control = self._controls.get(token)
        if token in self._prompt.end_tokens:
            self.ended = True
            return Delta()
        was_reasoning = self._splitter.reasoning
        self.reasoning_tokens += was_reasoning
        if control and not self._is_for_call(control):
            self._control_stop = self._stop_at(control)
            self.ended = bool(self._control_stop)
            if self.ended or self._hides(control):
                return Delta()
        piece = self._utf8.decode(self._engine.token_bytes(token))
        if piece and self._owes_space:
            piece, self._owes_space = piece.removeprefix(" "), False
        delta = self._splitter.feed(piece)
        if not was_reasoning and (delta.reasoning or self._splitter.reasoning):
            self.reasoning_tokens += 1
        text = self._answer(delta.text)
        self.ended = bool(self._filter.stopped_at or (self.reader and self.reader.is_full))
        return self._unshown(text, delta.reasoning)

    def flush(self) -> Delta:
        """What was held back in case it became a marker. Half a character is dropped."""
        if self._filter.stopped_at:
            return Delta()
        delta = self._splitter.flush()
        text = self._answer(delta.text, is_last=True) + self._filter.flush()
        return self._unshown(text, delta.reasoning)

    def _answer(self, text: str, *, is_last: bool = False) -> str:
        if not self.reader:
            return self._filter.feed(text)
        shown = ""
        for part in self.reader.feed(text, is_last=is_last):
            shown += self._filter.feed(part) if isinstance(part, str) else self._filter.flush()
            if self._filter.stopped_at:
                break
            if isinstance(part, ToolCall):
                self.calls.append(part)
            elif not isinstance(part, str):
                shown += part.text
        return shown

    def _is_for_call(self, control: str) -> bool:
        if not self.reader or self._splitter.reasoning:
            return False
        is_marker = not self._splitter.answering and self._prompt.style.uses(control)
        return not is_marker and self.reader.takes(control)

    def _unshown(self, text: str, reasoning: str) -> Delta:
        shown = self._shown
        self._shown = Delta(shown.text[len(text) :], shown.reasoning[len(reasoning) :])
        return Delta(text[len(shown.text) :], reasoning[len(shown.reasoning) :])

    def _hides(self, control: str) -> bool:
        is_marker = not self._splitter.answering and self._prompt.style.uses(control)
        return not (is_marker or self._shows_controls)

    def _stop_at(self, control: str) -> str:
        return next((stop for stop in self._stops if stop.strip().startswith(control)), "")

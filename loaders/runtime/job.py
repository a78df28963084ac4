"""One reply in the making: its tokens, its sampler, and the events that it sends."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from loaders.hooks import Tokenizer
from loaders.protocol import Delta, Done, Event, Generate
from loaders.runtime.engine import Engine, Logits
from loaders.runtime.extensions import RequestHooks
from loaders.runtime.odds import OddsTeller
from loaders.runtime.prompt import Prompt
from loaders.runtime.reply import ReplyText
from loaders.runtime.sampling.sampler import Sampler, fitted
from loaders.runtime.tools.reader import CallReader
from loaders.sampling import constraint_of, seed_for

if TYPE_CHECKING:
    from loaders.runtime.constraint import Constraint
    from loaders.runtime.tools.call_constraint import CallConstraint


class Job:
    def __init__(
        self,
        request: Generate,
        engine: Engine,
        prompt: Prompt,
        hooks: RequestHooks,
        emit: Callable[[Event], None],
        began: float,
    ) -> None:
        self._began = self._first_token_at = began
        context, sampling = engine.info.context, request.sampling
        self.emit, self.hooks = emit, hooks
        self.tokens = prompt.tokens  # the prompt, then the reply
        self.cached_tokens: int | None = None
        self._prompt_length = len(prompt.tokens)
        allowance = context if sampling.max_tokens is None else sampling.max_tokens
        self.limit = min(context, self._prompt_length + allowance)
        self.prompt_hash, self.is_alternative = hash(tuple(prompt.tokens)), request.is_alternative
        self.is_ahead, self.owner = request.is_ahead, request.owner
        self._drafted = self.accepted = 0  # guesses, and those that were right
        self._odds = OddsTeller(request, engine, prompt.tokens, emit)
        self._seed = seed_for(sampling)
        self._text = ReplyText(engine, prompt, request, self._seed)
        self._constraint = _constraint(request, hooks.tokenizer, prompt, self._text.reader)
        hooks.start(prompt.tokens, self._seed, prompt.end_tokens)
        self._size = hooks.tokenizer.size
        about_reply = (
            self._size,
            self._prompt_length - prompt.written,
            self._seed,
            prompt.end_tokens,
        )
        if prompt.banned:
            sampling = replace(sampling, banned_tokens=(*sampling.banned_tokens, *prompt.banned))
        self._sampler = Sampler(sampling, *about_reply, hooks.processors, hooks.samplers)
        self._warnings, self._has_called = prompt.warnings, False
        # Few models were trained to write the user's turns, and many would leave one empty.
        self._too_soon = prompt.end_tokens if request.role == "user" else frozenset()

    @property
    def wanted_from(self) -> int:
        """The first of its tokens whose logits it needs. Those before may come from a cache."""
        place = self._odds.wanted_from
        return len(self.tokens) - 1 if place is None else place

    @property
    def written(self) -> int:
        return len(self.tokens) - self._prompt_length

    def advance(self, rows: Logits) -> str | None:
        """Takes logits from `wanted_from` on, and returns the reason to finish if there is one."""
        if not len(rows := self._odds.tell_prompt(rows)):
            return None
        if not self.written:
            self._first_token_at = time.perf_counter()
        return self._add_token(rows[-1]) if len(self.tokens) < self.limit else "length"

    def check_guesses(self, rows: Logits, guesses: list[int]) -> str | None:
        """As `advance`, with a row after each guess too. It goes on while it picks the guess."""
        self._drafted += len(guesses)
        for row, guess in zip(rows, guesses, strict=False):
            if (reason := self._add_token(row)) or self.tokens[-1] != guess:
                return reason
            self.accepted += 1
        return self._add_token(rows[-1])

    def _add_token(self, row: Logits) -> str | None:
        logits = fitted(row, self._size)
        self.tokens.append(self._pick(logits))
        self._odds.tell_reply(self.tokens[-1], row)
        self._send(delta := self._text.add(self.tokens[-1]))
        if delta.text.strip():
            self._too_soon = frozenset()
        for observe in self.hooks.observers:
            observe(self.tokens[-1], delta.text, logits)
        stopped = [stops(self.tokens, delta.text) for stops in self.hooks.stop_conditions]
        if self._text.ended or self._may_end(is_asked=any(stopped)):
            return "stop"
        return "length" if len(self.tokens) >= self.limit else None

    def finish(self, reason: str) -> None:
        self._send(self._text.flush())
        if reason == "stop" and self._has_called:
            reason = "tool_calls"
        written, seconds = self.written, time.perf_counter() - self._first_token_at
        unmet = self._constraint.warnings if self._constraint else []
        self.emit(
            Done(
                finish_reason=reason,
                prompt_tokens=self._prompt_length,
                cached_tokens=self.cached_tokens or 0,
                completion_tokens=written,
                seed=self._seed,
                first_token_seconds=self._first_token_at - self._began,
                tokens_per_second=(written - 1) / seconds if written > 1 else 0.0,
                warnings=(*self._warnings, *self._sampler.warnings, *unmet),
                stopped_at=self._text.stopped_at,
                tokens=tuple(self.tokens[self._prompt_length :]),
                reasoning_tokens=self._text.reasoning_tokens,
                drafted_tokens=self._drafted,
                accepted_tokens=self.accepted,
            )
        )

    def _pick(self, logits: Logits) -> int:
        if (forced := self._text.forced_token()) is not None:
            if self._constraint:
                self._constraint.add(forced)
            return forced
        if not self._constraint:
            ends = list(self._too_soon)
            allowed = ~np.isin(np.arange(self._size), ends) if ends else None
            return self._sampler.pick(logits, self.tokens, allowed)
        token = self._sampler.pick(logits, self.tokens, self._constraint.allowed())
        self._constraint.add(token)
        if self._constraint.is_answering:
            self._text.begin_answer()
        return token

    def _may_end(self, *, is_asked: bool) -> bool:
        """An extension cannot end a reply that has yet to meet its constraint."""
        if not self._constraint:
            return is_asked
        return self._constraint.is_finished or (is_asked and self._constraint.is_met)

    def _send(self, delta: Delta) -> None:
        if delta.text or delta.reasoning:
            self.emit(delta)
        while self._text.calls:
            self._has_called = True
            self.emit(self._text.calls.pop(0))


def _constraint(
    request: Generate, tokenizer: Tokenizer, prompt: Prompt, reader: CallReader | None
) -> "Constraint | CallConstraint | None":
    if not (name := constraint_of(request.sampling)) and not reader:
        return None
    from loaders.runtime.constraint import Constraint  # these import llguidance
    from loaders.runtime.grammar import Grammar
    from loaders.runtime.tools.call_constraint import CallConstraint

    grammars = [Grammar(name, getattr(request.sampling, name), tokenizer)] if name else []
    if reader:
        return CallConstraint(request, tokenizer, prompt, reader, grammars)
    return Constraint(grammars, tokenizer, prompt, request.prefill)

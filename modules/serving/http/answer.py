"""Turns the chunks of a server's answer into our events."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from loaders.protocol import Accepted, Delta, Done, Event, Generate, well_formed
from loaders.reasoning import THINK, ReasoningSplitter
from loaders.sampling import constraint_of
from modules.serving.http.calls import Pieces, add_piece, is_json
from modules.serving.http.odds import read_odds
from modules.serving.http.prompts import Prompt
from modules.serving.http.refusals import plain
from modules.serving.http.tokens import count_in, estimate

ESTIMATED = "The server did not count the tokens, so the counts are estimates."
FILTERED = "The server's content filter ended this reply."
BROKEN_CALL = "The model began a tool call that is not whole, so it is given as text."
NOT_JSON = "The server did not keep to the JSON schema."
NO_CALL = "The server did not make the model call a tool."
NO_ODDS = "The server did not give the tokens' odds."


class Answer:
    """It outlives a try on one replica. `expect` begins each, and only before the first token."""

    def __init__(self, request: Generate, emit: Callable[[Event], None], owes_space: bool) -> None:
        self._request, self._emit, self._owes_space = request, emit, owes_space
        self._began = self._first_at = self._last_at = time.perf_counter()
        self._is_accepted = self._has_odds = False
        self._text: list[str] = []
        self._written: list[str] = []  # a piece for each chunk that held anything
        self._calls: list[Pieces] = []
        self.expect(Prompt({}, "", 0, False), opens_thought=False)

    @property
    def has_begun(self) -> bool:
        return bool(self._written)

    def expect(self, prompt: Prompt, *, opens_thought: bool) -> None:
        request, self._prompt = self._request, prompt
        self.finish_reason, self._stopped_at = "", ""
        self._usage: dict[str, Any] = {}
        self._warnings: list[str] = []  # another Loadstone's
        self._splitter = ReasoningSplitter(THINK, THINK.opener if opens_thought else "")
        if not prompt.is_chat or request.prefill or constraint_of(request.sampling):
            self._splitter.begin_answer()
        self._echoed_text = len(prompt.text) if request.prompt_odds else 0
        self._echoed_odds = prompt.size if request.prompt_odds else 0

    def add(self, chunk: dict[str, Any]) -> None:
        """It may raise any of `refusals.ODD` for a chunk of the wrong shape."""
        choice: dict[str, Any] = next(iter(chunk.get("choices") or ()), {})
        self._usage = dict(chunk.get("usage") or self._usage)
        if isinstance(warnings := chunk.get("warnings"), list):
            self._warnings = [plain(each) for each in warnings if isinstance(each, str)]
        self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)
        stop = choice.get("stop_reason") or choice.get("matched_stop")
        self._stopped_at = stop if stop in self._request.sampling.stop else self._stopped_at
        delta = choice.get("delta") or choice.get("message") or {}
        text = _text_of(delta.get("content") or delta.get("refusal") or choice.get("text"))
        reasoning = _text_of(delta.get("reasoning_content") or delta.get("reasoning"))
        odds = list(read_odds(choice.get("logprobs"), self._request.odds or 0))
        if choice:
            self._accept()
        for piece in (pieces := delta.get("tool_calls") or ()):
            add_piece(self._calls, piece)
        if text or reasoning or pieces or odds:
            self._last_at = time.perf_counter()
            self._first_at = self._first_at if self._written else self._last_at
            self._written.append(reasoning + text)
        for each in odds:
            self._emit(replace(each, in_prompt=self._echoed_odds > 0))
            self._echoed_odds, self._has_odds = self._echoed_odds - 1, True
        self._add_text(text, reasoning)

    def finish(self) -> Done:
        self._accept()
        self._send(self._splitter.flush())
        warnings = list(self._warnings)
        reason = "length" if self.finish_reason in ("length", "max_tokens") else "stop"
        for pieces in self._calls:
            if (reason != "length" or pieces.arguments) and (call := pieces.whole()):
                self._emit(call)
                reason = "tool_calls" if reason == "stop" else reason
            else:
                self._send(Delta(well_formed(f"{pieces.name}({pieces.arguments}")))
                warnings.append(BROKEN_CALL)
        request = self._request
        is_whole_json = request.sampling.json_schema and reason == "stop" and not request.prefill
        remarks = {
            FILTERED: self.finish_reason == "content_filter",
            NOT_JSON: is_whole_json and not is_json("".join(self._text)),
            NO_CALL: request.toolbox and request.toolbox.choice == "required" and reason == "stop",
            NO_ODDS: request.odds is not None and self._text and not self._has_odds,
            ESTIMATED: count_in(self._usage, "completion_tokens") is None,
        }
        return self.done(reason, *dict.fromkeys(warnings), *(k for k in remarks if remarks[k]))

    def done(self, reason: str, *warnings: str) -> Done:
        usage, seconds = self._usage, self._last_at - self._first_at
        if (written := count_in(usage, "completion_tokens")) is None:
            written = max(len(self._written), estimate("".join(self._written)))
        return Done(
            finish_reason=reason,
            prompt_tokens=count_in(usage, "prompt_tokens") or self._prompt.size,
            cached_tokens=count_in(usage.get("prompt_tokens_details"), "cached_tokens") or 0,
            completion_tokens=written,
            seed=self._request.sampling.seed or 0,
            first_token_seconds=self._first_at - self._began,
            tokens_per_second=max(0, written - 1) / seconds if seconds else 0.0,
            warnings=warnings,
            stopped_at=self._stopped_at,
            reasoning_tokens=count_in(usage.get("completion_tokens_details"), "reasoning_tokens")
            or 0,
        )

    def _accept(self) -> None:
        if not self._is_accepted:
            self._is_accepted, prompt = True, self._prompt
            left_out = prompt.dropped_messages, prompt.text, prompt.dropped_tokens
            self._emit(Accepted(prompt.size, *left_out))
            if self._request.prefill and not self._request.resumes:
                self._emit(Delta(self._request.prefill))

    def _add_text(self, text: str, reasoning: str) -> None:
        echoed = min(self._echoed_text, len(text))
        text, self._echoed_text = text[echoed:], self._echoed_text - echoed
        if text and self._owes_space:
            text, self._owes_space = text.removeprefix(" "), False
        if reasoning and not self._text:  # the server parts the two, so what is left is the answer
            self._splitter = ReasoningSplitter(THINK, THINK.closer)
        delta = self._splitter.feed(text)
        self._send(Delta(delta.text, reasoning + delta.reasoning))

    def _send(self, delta: Delta) -> None:
        if delta.text:
            self._text.append(delta.text)
        if delta.text or delta.reasoning:
            self._emit(delta)


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        content = "".join(part.get("text") or "" for part in content)
    return well_formed(content or "")

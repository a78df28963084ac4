"""Runs extensions' worker hooks for one request. One that fails is named, and left out of it."""

import copy
import functools
import json
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loaders.errors import LoadstoneError
from loaders.hooks import (
    CachedPrompt,
    Logits,
    Observer,
    Processor,
    Request,
    StopCondition,
    WorkerHooks,
)
from loaders.plugins import Plugin, check_plain, describe_failure, import_part
from loaders.protocol import Event, Fault, Generate, Message, Note, WorkerExtension, well_formed
from loaders.runtime.tokenizer import EngineTokenizer


def open_plugin(extension: WorkerExtension) -> Plugin:
    return _plugin(extension.folder, extension.revision)


@functools.lru_cache(maxsize=32)  # making one takes longer than all else that a short reply needs
def _plugin(folder: str, revision: int) -> Plugin:
    return Plugin(WorkerHooks, import_part(Path(folder), "worker", revision))


class _Part:
    """One extension's part in one request. After a failure it does nothing."""

    def __init__(self, extension: WorkerExtension, emit: Callable[[Event], None]) -> None:
        self.extension, self._emit = extension, emit
        self._has_failed = False
        self._token_ids: list[int] = []
        self._copied = 0
        self.arguments: dict[str, Any] = {"settings": extension.settings}
        self._plugin: Plugin | None = self.attempt(open_plugin, extension)

    @property
    def takes_part(self) -> bool:
        """Not if its only hook is for a load."""
        return bool(self._plugin and self._plugin.hooks - {"cache_codec"})

    def attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._has_failed:
            return None
        try:
            return function(*arguments)
        except BaseException as error:  # Ctrl+C never reaches a worker, so any is its own
            traceback.print_exception(error)  # to the worker's log
            self._has_failed = True
            cause = describe_failure(error, Path(self.extension.folder))
            self._emit(Fault(self.extension.name, cause))
            return None

    def ask(self, hook: str, accept: Callable[[Any], Any], **arguments: Any) -> Any:
        """The hook's result, as `accept` checks and converts it."""

        def run(plugin: Plugin) -> Any:
            result = plugin.call(hook, **self.arguments, **arguments)
            return None if result is None else accept(result)

        plugin = self._plugin
        return self.attempt(run, plugin) if plugin and hook in plugin.hooks else None

    def processor(self, process: Processor) -> Processor:
        check_plain(process, "A processor or sampler")

        def checked(tokens: Sequence[int], logits: Logits) -> Logits:
            result = process(self._own(tokens), row := logits.copy())
            # A copy of any other row, which it may be keeping for later requests.
            result = row if result is None or result is row else np.array(result, np.float32)
            if result.shape != logits.shape:
                raise LoadstoneError(f"It returned logits of shape {result.shape}.")
            if not np.isfinite(result.max()) and np.isfinite(logits.max()):
                raise LoadstoneError("It left no token to choose, or a logit that is not a number.")
            return result

        def guarded(tokens: Sequence[int], logits: Logits) -> Logits:
            result: Logits | None = self.attempt(checked, tokens, logits)
            return logits if result is None else result

        return guarded

    def stop_condition(self, stops: StopCondition) -> StopCondition:
        check_plain(stops, "A stop condition")
        answer = ""

        def guarded(tokens: Sequence[int], added: str) -> bool:
            nonlocal answer
            answer += added
            return bool(self.attempt(lambda: bool(stops(self._own(tokens), answer))))

        return guarded

    def observer(self, observe: Observer) -> Observer:
        check_plain(observe, "An observer")

        def noted(token: int, text: str, logits: Logits) -> None:
            logits.flags.writeable = False  # every observer sees the same row
            if (value := observe(token, text, logits)) is not None:
                text = json.dumps(value, allow_nan=False, ensure_ascii=False)
                self._emit(Note(self.extension.name, json.loads(well_formed(text))))

        return lambda *arguments: self.attempt(noted, *arguments)

    def _own(self, tokens: Sequence[int]) -> list[int]:
        """A copy, so that it cannot change the reply's."""
        self._token_ids += tokens[self._copied :]
        self._copied = len(tokens)
        return self._token_ids


class RequestHooks:
    """With no extension, its lists are empty and nothing runs for a token."""

    def __init__(
        self, request: Generate, tokenizer: EngineTokenizer, emit: Callable[[Event], None]
    ) -> None:
        self._request, self.tokenizer = request, tokenizer
        self._parts = [_Part(extension, emit) for extension in request.extensions]
        self.processors: list[Processor] = []
        self.samplers: dict[str, Processor] = {}
        self.stop_conditions: list[StopCondition] = []  # given the text that a token added
        self.observers: list[Observer] = []
        self.pinned = 0

    def start(self, prompt: Sequence[int], seed: int, end_tokens: frozenset[int]) -> None:
        messages, ids = self._request.messages, tuple(prompt)
        for part in (each for each in self._parts if each.takes_part):
            own_seed = (seed, zlib.crc32(ascii(part.extension.name).encode()))
            random = np.random.Generator(np.random.PCG64(own_seed))
            sampling = copy.deepcopy(self._request.sampling)  # it holds dictionaries
            part.arguments["request"] = Request(messages, sampling, ids, end_tokens, random)
            if not self._request.is_ahead:  # which writes nothing
                self._start(part)
        pins = self._answers("pin_prefix", _index(len(prompt) + 1), tokenizer=self.tokenizer)
        self.pinned = max(pins, default=0)

    def cut_chat(self, messages: Sequence[Message], sizes: list[int], budget: int) -> int | None:
        arguments = {"messages": tuple(messages), "sizes": tuple(sizes), "budget": budget}
        return next(self._answers("cut_chat", _index(len(messages)), **arguments), None)

    def choose_eviction(self, cached: Sequence[CachedPrompt]) -> int | None:
        arguments = {"cached": tuple(cached), "tokenizer": self.tokenizer}
        return next(self._answers("choose_eviction", _index(len(cached)), **arguments), None)

    def cache_used(self, cached_tokens: int) -> None:
        for part in () if self._request.is_ahead else self._parts:
            part.ask("cache_used", bool, cached_tokens=cached_tokens)

    def _start(self, part: _Part) -> None:
        def add_samplers(named: Any) -> None:
            self.samplers |= {name: part.processor(each) for name, each in named.items()}

        for hook, add in {
            "logits_processor": lambda each: self.processors.append(part.processor(each)),
            "samplers": add_samplers,
            "stop_condition": lambda each: self.stop_conditions.append(part.stop_condition(each)),
            "token_observer": lambda each: self.observers.append(part.observer(each)),
        }.items():
            part.ask(hook, add, tokenizer=self.tokenizer)

    def _answers(self, hook: str, accept: Callable[[Any], int], **arguments: Any) -> Iterator[int]:
        """The last extension's first, since that one counts."""
        answers = (part.ask(hook, accept, **arguments) for part in reversed(self._parts))
        return (answer for answer in answers if answer is not None)


def _index(count: int) -> Callable[[Any], int]:
    def checked(value: Any) -> int:
        if value not in range(count):
            raise LoadstoneError(f"It answered {value!r}, not a number from 0 to {count - 1}.")
        return int(value)

    return checked

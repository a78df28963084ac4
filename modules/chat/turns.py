"""Passes one reply through the extensions' app hooks. One that fails is left out from then on."""

import copy
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from loaders.protocol import (
    Generate,
    Message,
    ToolCall,
    WorkerExtension,
    before_results,
    count_opening_system,
)
from loaders.sampling import Sampling
from loaders.settings import declared
from modules.extensions.annotations import as_text
from modules.extensions.extension import Extension, ExtensionFailed
from modules.extensions.hooks import Cast, Contribution, Input, Turn
from modules.extensions.host import Extensions

ROLES = ("system", "user", "assistant")


class TurnHooks:
    def __init__(self, extensions: Extensions, turn: Turn) -> None:
        self._extensions, self.turn = extensions, turn
        self.active = extensions.active
        self._casts: dict[str, Cast] = {}
        self.warnings = extensions.problems

    def any_has(self, hook: str) -> bool:
        return any(hook in extension.hooks for extension in self.active)

    def note(self, failure: ExtensionFailed) -> None:
        if not self.turn.is_ahead:
            self._extensions.note(failure)
        self.active = [each for each in self.active if each.name != failure.name]
        self.warnings.append(str(failure))

    def greetings(self) -> list[str]:
        answers = (self._ask(each, "greetings", _texts) for each in reversed(self.active))
        return next(filter(None, answers), [])

    def change_sampling(self) -> None:
        for extension in [each for each in self.active if "change_sampling" in each.hooks]:
            sampling, accept = self.turn.sampling, partial(self._sampling_with, extension)
            own = copy.deepcopy(sampling)
            changed = self._ask(extension, "change_sampling", accept, sampling=own)
            self.turn = replace(self.turn, sampling=changed or sampling)

    def change_input(self, text: str) -> Input:
        result = Input(text, text)

        def accept(value: Any) -> Input:
            if isinstance(value, Input):
                return Input(as_text(value.text), as_text(value.shown))
            return Input(as_text(value), result.shown)

        for extension in self.active:
            result = self._ask(extension, "change_input", accept, text=result.text) or result
        return result

    def change_output(self, text: str) -> str:
        return self._chain("change_output", "text", text, as_text, str)  # type: ignore[no-any-return]

    def request(self, history: Sequence[Message], *, prefills: bool = True) -> Generate:
        messages = self._chain(
            "change_history", "messages", history, partial(_messages, history), list
        )
        added: list[Contribution] = []
        for each in self.active:
            added += self._ask(each, "contribute_prompt", _added, messages=list(messages)) or []
        prefill = self._chain("change_prefill", "text", "", as_text, str) if prefills else ""
        sampling, cast = self.turn.sampling, self.turn.cast
        card = cast.character
        return Generate(
            placed(messages, added),
            sampling,
            prefill=prefill,
            speakers=(cast.persona.name, card.text("nickname") or card.name) if card else (),
            extensions=self.workers(),
        )

    def workers(self) -> tuple[WorkerExtension, ...]:
        having = (each for each in self.active if each.has_worker)
        return tuple(each.for_worker(self.turn.sampling.extra) for each in having)

    def _sampling_with(self, extension: Extension, values: Any) -> Sampling:
        if not isinstance(values, Mapping):
            raise TypeError(f"it gave {type(values).__name__}, not a dictionary of settings")
        settings = declared(Sampling) | self._extensions.sampler_settings
        known = {word for name, each in settings.items() for word in (name, *each.aliases)}
        # A script.py's state has other keys too.
        if extension.manifest.has("app.py") and (unknown := values.keys() - known):
            raise ValueError(f"there is no sampler setting {min(unknown)}")
        return self._extensions.sampling(self.turn.sampling, values)

    def _may_ask(self, extension: Extension) -> bool:
        return extension.manifest.runs_ahead or not self.turn.is_ahead

    def _turn_for(self, extension: Extension) -> Turn:
        """With copies, so that what it changes in place reaches no other, and no later reply."""
        if extension.name not in self._casts:  # deepcopy is ten times slower on a large lorebook
            self._casts[extension.name] = pickle.loads(pickle.dumps(self.turn.cast))
        sampling = copy.deepcopy(self.turn.sampling)
        return replace(self.turn, cast=self._casts[extension.name], sampling=sampling)

    def _chain(
        self, hook: str, name: str, value: Any, accept: Callable[[Any], Any], copy: type
    ) -> Any:
        for extension in self.active:
            result = self._ask(extension, hook, accept, **{name: copy(value)})
            value = value if result is None else result
        return value

    def _ask(
        self, extension: Extension, hook: str, accept: Callable[[Any], Any], **arguments: Any
    ) -> Any:
        if hook not in extension.hooks or not self._may_ask(extension):
            return None
        try:
            return extension.ask(hook, accept, turn=self._turn_for(extension), **arguments)
        except ExtensionFailed as failure:
            self.note(failure)
            return None


def placed(messages: Sequence[Message], added: Sequence[Contribution]) -> tuple[Message, ...]:
    """A depth beyond the start of the conversation is its start."""
    opening = count_opening_system(messages)
    before: dict[int, list[Message]] = {}
    for each in sorted(added, key=lambda each: each.depth is not None):
        index = opening if each.depth is None else max(opening, len(messages) - each.depth)
        index = before_results(messages, index)  # a call stays with them
        before.setdefault(index, []).append(Message(each.role, each.text, each.optional))
    result: list[Message] = []
    for index, message in enumerate(messages):
        result += [*before.get(index, []), message]
    return (*result, *before.get(len(messages), []))


def _texts(values: Iterable[Any]) -> list[str]:
    return [*map(as_text, [values] if isinstance(values, str) else values)]


def _role(role: str) -> str:
    if role not in ROLES:
        raise ValueError(f"a role must be one of {', '.join(ROLES)}, not {role!r}")
    return role


def _depth(depth: Any) -> int | None:
    return None if depth is None else max(0, int(depth))


def _message(value: Any) -> Message:
    role = "tool" if value.role == "tool" else _role(value.role)
    texts = {name: as_text(getattr(value, name, "")) for name in ("name", "reasoning", "call_id")}
    calls = tuple(
        ToolCall(*map(as_text, (each.id, each.name, each.arguments)))
        for each in getattr(value, "calls", ())
    )
    return Message(role, as_text(value.content), bool(value.optional), calls=calls, **texts)


def _messages(history: Sequence[Message], values: Iterable[Message]) -> list[Message]:
    messages = [*map(_message, values)]
    if history and not messages:
        raise ValueError("it left no message to answer")
    return messages


def _added(values: Iterable[Contribution]) -> list[Contribution]:
    return [
        Contribution(as_text(c.text), _depth(c.depth), _role(c.role), bool(c.optional))
        for c in values
        if c.text
    ]

"""Passes one reply through the extensions' app hooks. One that fails is left out from then on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from loaders.protocol import Generate, Message, count_opening_system, well_formed
from modules.extensions.extension import Extension, ExtensionFailed
from modules.extensions.hooks import Contribution, Input, Turn
from modules.extensions.host import Extensions

ROLES = ("system", "user", "assistant")


class TurnHooks:
    def __init__(self, extensions: Extensions, turn: Turn) -> None:
        self._extensions, self.turn = extensions, turn
        self._active = extensions.active
        self.warnings = extensions.problems

    def any_has(self, hook: str) -> bool:
        return any(hook in extension.hooks for extension in self._active)

    def note(self, failure: ExtensionFailed) -> None:
        self._extensions.note(failure)
        self._active = [each for each in self._active if each.name != failure.name]
        self.warnings.append(str(failure))

    def greetings(self) -> list[str]:
        answers = (self._ask(each, "greetings", _texts) for each in reversed(self._active))
        return next(filter(None, answers), [])

    def change_sampling(self) -> None:
        for extension in self._active:
            sampling = self.turn.sampling
            changed = self._ask(
                extension,
                "change_sampling",
                lambda values: self._extensions.sampling(self.turn.sampling, values),
                sampling=replace(sampling, extra=dict(sampling.extra)),
            )
            self.turn = replace(self.turn, sampling=changed or sampling)

    def change_input(self, text: str) -> Input:
        result = Input(text, text)

        def accept(value: Any) -> Input:
            if isinstance(value, Input):
                return Input(_text(value.text), _text(value.shown))
            return Input(_text(value), result.shown)

        for extension in self._active:
            result = self._ask(extension, "change_input", accept, text=result.text) or result
        return result

    def change_output(self, text: str) -> str:
        return self._chain("change_output", "text", text, _text, str)  # type: ignore[no-any-return]

    def request(self, history: Sequence[Message]) -> Generate:
        messages = self._chain("change_history", "messages", history, _messages, list)
        added: list[Contribution] = []
        for each in self._active:
            added += self._ask(each, "contribute_prompt", _added, messages=list(messages)) or []
        prefill = self._chain("change_prefill", "text", "", _text, str)
        sampling, cast = self.turn.sampling, self.turn.cast
        card = cast.character
        workers = [each for each in self._active if each.manifest.has("worker.py")]
        return Generate(
            placed(messages, added),
            sampling,
            prefill=prefill,
            speakers=(cast.persona.name, card.text("nickname") or card.name) if card else (),
            extensions=tuple(each.for_worker(sampling.extra) for each in workers),
        )

    def _chain(
        self, hook: str, name: str, value: Any, accept: Callable[[Any], Any], copy: type
    ) -> Any:
        for extension in self._active:
            result = self._ask(extension, hook, accept, **{name: copy(value)})
            value = value if result is None else result
        return value

    def _ask(
        self, extension: Extension, hook: str, accept: Callable[[Any], Any], **arguments: Any
    ) -> Any:
        try:
            return extension.ask(hook, accept, turn=self.turn, **arguments)
        except ExtensionFailed as failure:
            self.note(failure)
            return None


def placed(messages: Sequence[Message], added: Sequence[Contribution]) -> tuple[Message, ...]:
    """A depth beyond the start of the conversation is its start."""
    opening = count_opening_system(messages)
    before: dict[int, list[Message]] = {}
    for each in sorted(added, key=lambda each: each.depth is not None):
        index = opening if each.depth is None else max(opening, len(messages) - each.depth)
        before.setdefault(index, []).append(Message(each.role, each.text, each.optional))
    result: list[Message] = []
    for index, message in enumerate(messages):
        result += [*before.get(index, []), message]
    return (*result, *before.get(len(messages), []))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"it gave {type(value).__name__}, not text")
    return well_formed(value)


def _texts(values: Iterable[Any]) -> list[str]:
    return [*map(_text, [values] if isinstance(values, str) else values)]


def _role(role: str) -> str:
    if role not in ROLES:
        raise ValueError(f"a role must be one of {', '.join(ROLES)}, not {role!r}")
    return role


def _messages(values: Iterable[Message]) -> list[Message]:
    return [Message(_role(m.role), _text(m.content), bool(m.optional)) for m in values]


def _added(values: Iterable[Contribution]) -> list[Contribution]:
    return [
        replace(c, text=_text(c.text), depth=c.depth and max(0, int(c.depth)), role=_role(c.role))
        for c in values
        if c.text
    ]

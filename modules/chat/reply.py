"""One running reply, as the page, the API and `run` read it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace

from loaders.protocol import (
    Accepted,
    Delta,
    Done,
    Event,
    Fault,
    Generate,
)
from loaders.sampling import constraint_of
from modules.chat.turns import TurnHooks
from modules.chat.unseen import count_unseen
from modules.extensions.extension import ExtensionFailed
from modules.extensions.hooks import Input
from modules.serving.launcher import Loaded


@dataclass(frozen=True)
class Prepared:
    request: Generate
    hooks: TurnHooks
    preset: str
    input: Input | None = None


class Reply:
    """One reply's events, as `Events` gives them.

    A chat can redraw its reply, and finds what `change_output` made of it in `output`. Other
    readers cannot, so they get the text only once it has been changed.
    """

    def __init__(self, loaded: Loaded, prepared: Prepared) -> None:
        request, hooks = prepared.request, prepared.hooks
        self.loaded, self.input = loaded, prepared.input
        self.output: str | None = None
        self.preset = prepared.preset  # the name of the one that was used
        self._request, self._hooks = request, hooks
        self._pieces = [request.prefill if request.resumes else ""]
        is_answer = request.role == "assistant" and not request.is_raw
        self._changes_output = (
            is_answer and hooks.any_has("change_output") and not constraint_of(request.sampling)
        )
        self._holds_text = self._changes_output and hooks.turn.source != "chat"
        self._events = loaded.backend.generate(request)
        self.cancel = self._events.cancel

    def __iter__(self) -> Iterator[Event]:
        for event in self._events:
            yield from self._passed(event)

    async def __aiter__(self) -> AsyncIterator[Event]:
        async for event in self._events:
            runs_hooks = self._changes_output and isinstance(event, Done)
            passed = await asyncio.to_thread(self._passed, event) if runs_hooks else None
            for each in passed or self._passed(event):
                yield each

    def _passed(self, event: Event) -> list[Event]:
        match event:
            case Fault(name, cause):
                self._hooks.note(ExtensionFailed(name, cause))
                return []
            case Accepted(dropped_messages=dropped):
                unseen = count_unseen(self._hooks.turn.messages, self._request.messages, dropped)
                return [replace(event, dropped_messages=unseen)]
            case Delta(text, reasoning) if self._changes_output:
                self._pieces.append(text)
                if self._holds_text:
                    return [Delta(reasoning=reasoning)] if reasoning else []
            case Done():
                if self._changes_output:
                    self.output = self._hooks.change_output("".join(self._pieces))
                held: list[Event] = [Delta(self.output or "")] if self._holds_text else []
                return [*held, replace(event, warnings=(*event.warnings, *self._hooks.warnings))]
        return [event]

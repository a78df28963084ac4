"""One running reply, as the page, the API and `run` read it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace

from loaders.errors import LoadstoneError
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
from modules.receipts.ledger import Ledger
from modules.receipts.receipt import Receipt
from modules.serving.loaded import Loaded


@dataclass(frozen=True)
class Prepared:
    request: Generate
    hooks: TurnHooks
    preset: str
    input: Input | None = None
    keeps_prompt: bool = False  # in its receipt, though its source's usually do not
    owner: str = ""  # apart from the request, which a receipt keeps


class Reply:
    """One reply's events, as `Events` gives them.

    A chat can redraw its reply, and finds what `change_output` made of it in `output`. Other
    readers cannot, so they get the text only once it has been changed.
    """

    def __init__(self, loaded: Loaded, prepared: Prepared, ledger: Ledger) -> None:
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
        about = hooks.turn.source, loaded, request, prepared.preset, hooks.active
        self._ledger, self._draft = ledger, ledger.open(*about, keeps_prompt=prepared.keeps_prompt)
        self.receipt: Receipt | None = None  # from `Done` on
        self._events = loaded.backend.generate(replace(request, owner=prepared.owner))
        self.cancel, self.ended = self._events.cancel, self._events.ended

    def __iter__(self) -> Iterator[Event]:
        for event in self._events:
            yield from self._passed(event)

    async def __aiter__(self) -> AsyncIterator[Event]:
        async for event in self._events:
            is_slow = isinstance(event, Done)  # hooks may run, and the receipt is saved
            passed = await asyncio.to_thread(self._passed, event) if is_slow else None
            for each in passed or self._passed(event):
                yield each

    def _passed(self, event: Event) -> list[Event]:
        self._draft.see(event)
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
                warnings = (*event.warnings, *self._hooks.warnings, *self._file_receipt())
                return [*held, replace(event, warnings=warnings, tokens=())]
        return [event]

    def _file_receipt(self) -> list[str]:
        """A full disk costs the receipt, not the reply."""
        assert self._draft.receipt
        try:
            self._ledger.file(self._draft.receipt, self.loaded)
        except LoadstoneError as error:
            return [f"This reply has no receipt. {error}"]
        self.receipt = self._draft.receipt
        return []

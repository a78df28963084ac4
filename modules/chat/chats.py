"""What a chat is made of. It is a tree of messages: an edit is a sibling of what it replaces."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from modules.receipts.receipt import Receipt


@dataclass(frozen=True)
class Setup:
    """What a chat or a request has chosen. Unset is the default."""

    character: str | None = None
    persona: str | None = None
    preset: str | None = None
    system: str | None = None
    thinking: str | None = None  # one of the model's `Capabilities.thinking`
    # With either, each question gets a second answer beside the first.
    versus_model: str | None = None
    versus_preset: str | None = None


@dataclass(frozen=True)
class Chat:
    id: str
    title: str
    leaf_id: int | None = None  # the last message of the branch on show
    setup: Setup = field(default_factory=Setup)
    updated_at: float = 0
    is_pinned: bool = False
    is_named: bool = False  # by the user, so that the first message gives it no title
    origin: str | None = None  # what it was imported from. No two chats have the same


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str
    tokens: int = 0
    is_estimate: bool = False  # no model was loaded to count them


@dataclass(frozen=True)
class StoredMessage:
    id: int  # above its parent's
    parent_id: int | None
    role: str
    content: str = ""
    reasoning: str = ""
    status: str = "complete"  # or writing, failed
    details: dict[str, Any] = field(default_factory=dict)
    attachments: tuple[Attachment, ...] = ()
    created_at: float = 0

    @property
    def for_model(self) -> str:
        """An extension may have made what the model reads differ from what the chat shows."""
        return str(self.details.get("for_model", self.content))

    @property
    def is_greeting(self) -> bool:
        return self.role == "assistant" and self.parent_id is None

    @property
    def receipts(self) -> list[str]:
        """Their ids. A reply that was continued has one for each part."""
        return [each for each in self.details.get("receipts", ()) if isinstance(each, str)]

    def with_texts(self, shown: str, for_model: str) -> "StoredMessage":
        details = self.without("for_model").details
        differing = {} if shown == for_model else {"for_model": for_model}
        return replace(self, content=shown, details=details | differing)

    def with_details(self, **details: object) -> "StoredMessage":
        return replace(self, details=self.details | details)

    def without(self, *names: str) -> "StoredMessage":
        return replace(self, details={k: v for k, v in self.details.items() if k not in names})


@dataclass(frozen=True)
class WholeChat:
    """A chat with every branch, on its way in or out. Parents come before their children."""

    chat: Chat
    messages: Sequence[StoredMessage]
    receipts: Sequence[Receipt] = ()  # only a backup carries them


def with_attachments(text: str, attachments: Sequence[Attachment]) -> str:
    """As the model reads it. The question comes last, where it is not forgotten."""
    files = [f'<file name="{each.name}">\n{each.text}\n</file>' for each in attachments]
    return "\n\n".join(filter(None, [*files, text]))

"""The rows of a transcript. A row holds all that its drawing depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from modules.chat.chats import Chat, StoredMessage
from modules.services import Services
from modules.ui.conversation.drawn_replies import drawn_by_extension
from modules.ui.conversation.window import PAGE
from modules.ui.panel import macros


@dataclass(frozen=True)
class Speaker:
    name: str
    picture: str | None


@dataclass(frozen=True)
class Row:
    messages: Sequence[StoredMessage]  # one, or two answers side by side
    versions: Sequence[int]
    speaker: Speaker | None
    is_last: bool
    is_unseen: bool  # by the model
    is_last_unseen: bool
    extension_changes: int

    def with_live(self, live: Mapping[int, StoredMessage]) -> "Row":
        return replace(self, messages=[live.get(each.id, each) for each in self.messages])

    def draw(self, services: Services) -> str:
        drawn = [drawn_by_extension(services.extensions, each) for each in self.messages]
        return str(macros("messages").row(self, drawn))


def read_rows(
    services: Services, chat: Chat, outline: Mapping[int, bool], wanted: Sequence[int]
) -> list[Row]:
    """`outline` is of the whole branch, and `wanted` is a run of its ids."""
    if not wanted:
        return []
    store, messages = services.archive.store_of(chat.id), services.conversations.messages
    unseen = _last_unseen(messages(chat.id, PAGE), outline)
    speaker, rows = _speaker(services, chat), []
    for message in messages(chat.id, len(wanted), wanted[-1]):
        versions, shown = store.children(chat.id, message.parent_id), [message]
        is_last = message.id == chat.leaf_id
        if is_last and message.details.get("versus"):
            answers = (each for id_ in versions for each in messages(chat.id, 1, id_))
            shown = [each for each in answers if each.details.get("versus")]
        is_hidden = bool(message.content) and not message.for_model  # as another app left it
        marks = is_hidden or message.id <= unseen, message.id == unseen
        rows.append(Row(shown, versions, speaker, is_last, *marks, services.extensions.changes))
    return rows


def _last_unseen(recent: Sequence[StoredMessage], outline: Mapping[int, bool]) -> int:
    """The id of the last message that the latest reply was written without, or 0."""
    counts = [
        each.details["dropped_messages"] for each in recent if "dropped_messages" in each.details
    ]
    if not (counts and isinstance(counts[-1], int)):
        return 0
    said = [id_ for id_, is_counted in outline.items() if is_counted]
    return max(said[: counts[-1]], default=0)


def _speaker(services: Services, chat: Chat) -> Speaker | None:
    character, gallery = chat.setup.character, services.gallery
    if character and (name := gallery.characters().get(character)):
        return Speaker(name, gallery.thumbnail(character))
    return None

"""All of the chats: the saved ones, and the temporary ones, which are only ever in memory."""

import time
from dataclasses import asdict, dataclass, replace

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.chat.chats import Chat, Setup, StoredMessage
from modules.chat.store import ChatStore
from modules.serving.prefix_cache import PrefixCache
from modules.storage.database import Database
from modules.storage.records import Records
from modules.storage.search import match_query

TEMPORARY = "temporary-"
UNDO_SECONDS = 600
LONGEST_TITLE = 200
_TITLES = """
    SELECT id, title FROM chats WHERE deleted_at IS NULL ORDER BY is_pinned DESC, updated_at DESC
"""
_NEWEST_MATCHES = """
    SELECT chat_id, max(messages.id) FROM search JOIN messages ON messages.id = search.rowid
    WHERE search MATCH ? GROUP BY chat_id
"""


@dataclass(frozen=True)
class Found:
    chat: Chat
    message: StoredMessage | None  # the newest that matches, unless only the title does


class Archive:
    def __init__(self, store: ChatStore, preferences: Records, prefixes: PrefixCache) -> None:
        self.saved, self._preferences, self._prefixes = store, preferences, prefixes
        store.on_removal = lambda chat_id: prefixes.forget(chat_id, spares_slot=True)
        self.temporary = ChatStore(Database(None), TEMPORARY)

    def store_of(self, chat_id: str) -> ChatStore:
        return self.temporary if chat_id.startswith(TEMPORARY) else self.saved

    def chat(self, chat_id: str) -> Chat | None:
        return self.store_of(chat_id).chat(chat_id)

    def existing(self, chat_id: str) -> Chat:
        if not (chat := self.chat(chat_id)):
            raise LoadstoneError("This chat has been deleted. Start a new one.", "stale_chat")
        return chat

    @property
    def usual_setup(self) -> Setup:
        """What a new chat begins with."""
        return Setup(**self._preferences.get("usual_setup") or {})

    def make_usual(self, setup: Setup) -> None:
        usual = replace(setup, character=None, versus_model=None, versus_preset=None)
        self._preferences.set("usual_setup", asdict(usual))

    def create(self, *, is_temporary: bool = False) -> str:
        store, setup = self.temporary if is_temporary else self.saved, self.usual_setup
        with store.transaction():
            store.update(chat_id := store.create_chat(""), setup=setup)
        return chat_id

    def rename(self, chat_id: str, title: str) -> None:
        if not (title := " ".join(well_formed(title).split())[:LONGEST_TITLE]):
            raise LoadstoneError("Type a title first.", "invalid_request")
        self.store_of(chat_id).update(self.existing(chat_id).id, title=title, is_named=True)

    def pin(self, chat_id: str, is_pinned: bool) -> None:
        self.store_of(chat_id).update(chat_id, is_pinned=is_pinned)

    def delete(self, chat_id: str) -> None:
        self.purge(UNDO_SECONDS)
        self.store_of(chat_id).update(chat_id, deleted_at=time.time())
        self._prefixes.forget("" if chat_id.startswith(TEMPORARY) else chat_id)

    def restore(self, chat_id: str) -> None:
        self.store_of(chat_id).update(chat_id, deleted_at=None)
        if not self.chat(chat_id):
            raise LoadstoneError("It is too late to bring that chat back.", "stale_chat")

    def purge(self, grace_seconds: float = 0) -> None:
        for store in (self.saved, self.temporary):
            store.purge(time.time() - grace_seconds)
        self._prefixes.keep_only(self.saved.ids)

    def search(self, typed: str, limit: int) -> list[Found]:
        """Titles first. Every word must be in the title, or in one message of any branch."""
        words, query = typed.casefold().split(), match_query(well_formed(typed))
        newest = dict(self.saved.run(_NEWEST_MATCHES, (query,))) if query else {}
        titles = dict(self.saved.run(_TITLES))
        titled = {id_ for id_, text in titles.items() if all(w in text.casefold() for w in words)}
        matching = [id_ for id_ in titles if id_ in titled or id_ in newest]
        matching.sort(key=lambda id_: id_ not in titled)
        return [
            Found(chat, self.saved.message(chat.id, newest[chat.id]) if chat.id in newest else None)
            for chat in filter(None, map(self.saved.chat, matching[:limit]))
        ]

"""The sidebar's list of chats, or of what a search found."""

from collections.abc import Iterator
from datetime import date
from itertools import groupby

from modules.chat.archive import TEMPORARY
from modules.chat.chats import Chat
from modules.services import Services
from modules.ui.frame.regions import View
from modules.ui.frame.snippets import highlighted, snippet
from modules.ui.panel import macros

PAGE = 50  # chats


class ChatList:
    def __init__(self, services: Services) -> None:
        self._archive, self._writer = services.archive, services.conversations.writer

    def depends_on(self, view: View) -> object:
        """A running reply is saved every second, which is too often to search again."""
        archive, replying = self._archive, self._replying()
        revisions = archive.saved.revision, archive.temporary.revision
        return view, sorted(replying), date.today(), None if view.query and replying else revisions

    def draw(self, view: View) -> Iterator[str]:
        return self._found(view) if view.query.strip() else self._listed(view)

    def _listed(self, view: View) -> Iterator[str]:
        draw, limit, today = macros("sidebar"), view.pages * PAGE, date.today()
        saved, replying = self._archive.saved.chats(limit + 1), self._replying()
        temporary = self._archive.temporary.chats()
        for name, chats in groupby(temporary + saved[:limit], lambda chat: group_of(chat, today)):
            yield draw.heading(name)
            yield from (draw.row(each, each.id == view.chat, each.id in replying) for each in chats)
        if len(saved) > limit:
            yield draw.more()
        elif not (saved or temporary):
            yield draw.no_chats()

    def _found(self, view: View) -> Iterator[str]:
        draw, limit, replying = macros("sidebar"), view.pages * PAGE, self._replying()
        found = self._archive.search(view.query, limit + 1)
        yield draw.count(min(len(found), limit), len(found) > limit, view.query)
        for each in found[:limit]:
            chat, message = each.chat, each.message
            texts = [message.content, *(f.name for f in message.attachments)] if message else []
            yield draw.row(
                chat,
                chat.id == view.chat,
                chat.id in replying,
                highlighted(chat.title, view.query),
                message and message.id,
                snippet(" ".join(texts), view.query),
            )
        if len(found) > limit:
            yield draw.more()

    def _replying(self) -> set[str]:
        return {each.chat_id for each in self._writer.running()}


def group_of(chat: Chat, today: date) -> str:
    if chat.id.startswith(TEMPORARY):
        return "Temporary"
    if chat.is_pinned:
        return "Pinned"
    try:
        day = date.fromtimestamp(chat.updated_at)
    except (OverflowError, OSError, ValueError):  # an imported time can be anything
        return "Undated"
    recent = {0: "Today", 1: "Yesterday", 7: "Previous 7 days", 30: "Previous 30 days"}
    age = (today - day).days
    return next((name for days, name in recent.items() if age <= days), f"{day:%B %Y}")

"""What the buttons of the transcript and the composer ask for."""

from dataclasses import dataclass, field

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.chat.archive import TEMPORARY
from modules.chat.ask import Ask
from modules.chat.attachments import read_attachment
from modules.chat.chats import Attachment, StoredMessage
from modules.chat.writer import ask_so_far
from modules.services import Services
from modules.ui.conversation.notice import get_starter
from modules.ui.panel import macros


@dataclass(frozen=True)
class Action:
    name: str = ""
    chat: str = ""
    last: int | None = None  # the end of the chat, as its page saw it
    message: int = 0
    text: str = ""
    files: list[Attachment] = field(default_factory=list)


def perform(services: Services, action: Action) -> str:
    """Gives the chat that the page should show next."""
    conversations, chat, message = services.conversations, action.chat, action.message
    place = chat, action.last
    match action.name:
        case "send":
            if chat.startswith(TEMPORARY) and not services.archive.chat(chat):  # after a restart
                place = services.archive.create(is_temporary=True), None
            return conversations.send(*place, action.text, action.files)
        case "fork":
            return conversations.fork(chat, message)
        case "regenerate":
            conversations.regenerate(*place, message)
        case "continue":
            conversations.go_on(*place)
        case "save" | "resend":
            conversations.edit(*place, message, action.text, answer=action.name == "resend")
        case "choose":
            conversations.choose(*place, message)
        case "remove":
            conversations.remove(*place, message)
        case "stop":
            conversations.stop(chat)
        case "starter":
            get_starter(services)
        case _:
            raise LoadstoneError("This page is out of date. Reload it.", "invalid_request")
    return chat


def attach(services: Services, name: str, data: bytes, tokens_taken: int) -> Attachment:
    """The page keeps the result with its draft, and sends it back with the message."""
    loaded, status = services.manager.own, services.manager.status
    if not (loaded and loaded is status.loaded and status.state == "ready"):
        return read_attachment(name, data, None, None)
    backend = loaded.backend
    room = backend.capabilities.context * 7 // 8  # the rest is for the question and the reply
    return read_attachment(name, data, backend.count_tokens, max(0, room - tokens_taken))


def draw_prompt(services: Services, action: Action) -> str:
    """What the model read for a reply. Failing that, what it would read for the draft."""
    draw, store = macros("chat").prompt, services.archive.store_of(action.chat)
    reply = store.message(action.chat, action.message)
    if reply and (text := store.prompt(reply.id)) is not None:
        return str(draw(text, reply.details.get("prompt_tokens"), is_next=False))
    text = well_formed(action.text) or ("" if action.files else "…")
    draft = StoredMessage(0, None, "user", text, attachments=(*action.files,))
    rendered = services.replies.render(ask_unsent(services, action.chat, draft))
    return str(draw(rendered.text, rendered.prompt_tokens, is_next=True, stands_in=bool(reply)))


def ask_unsent(services: Services, chat_id: str, *more: StoredMessage) -> Ask:
    if services.manager.status.state == "loading":
        raise LoadstoneError("That needs the model. Try again when it has loaded.")
    return ask_so_far(services.archive, chat_id, *more)

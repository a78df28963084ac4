"""Our own JSON, as `exporting.as_json` writes it. It may have been edited since."""

import hashlib
import json
import re
from dataclasses import dataclass, fields
from typing import Any

from loaders.protocol import well_formed
from modules.characters.values import as_flag, as_text, as_whole, bad_file, dig, plain
from modules.chat.archive import TEMPORARY
from modules.chat.chats import Attachment, Chat, Setup, StoredMessage, WholeChat
from modules.chat.exporting import FORMAT, VERSION
from modules.moving.chat_formats.draft import as_title, rows, when
from modules.receipts.importing import imported_receipts

_ROLES = ("user", "assistant", "system")
_STATUSES = ("writing", "failed")
# The page relies on these types.
_DETAILS: dict[str, type] = {
    **dict.fromkeys(("model", "loader", "preset", "finish_reason", "error", "for_model"), str),
    **dict.fromkeys(("prompt_tokens", "completion_tokens", "dropped_messages", "context"), int),
    **dict.fromkeys(("warnings", "model_warnings", "receipts"), list),
    "notes": dict,
}


@dataclass(frozen=True)
class Exported:
    whole: WholeChat
    prompts: dict[int, str]  # by message


def is_chat(document: dict[str, Any]) -> bool:
    return document.get("format") == FORMAT


def read(document: dict[str, Any]) -> Exported:
    if (as_whole(document.get("version")) or 1) > VERSION:
        raise bad_file("It was written by a newer Loadstone. Update Loadstone.")
    if not isinstance(listed := document.get("messages"), list):
        raise bad_file("It has no list of messages.")
    messages: dict[int | None, StoredMessage] = {}
    prompts = {}
    for number, each in enumerate(listed, 1):
        id_, parent_id = as_whole(dig(each, "id")), as_whole(dig(each, "parent_id"))
        if id_ is None or id_ in messages:
            raise bad_file(f"Message {number} needs an id of its own.")
        if each.get("role") not in _ROLES:
            raise bad_file(f"Message {number} needs a role: user, assistant or system.")
        if parent_id is not None and parent_id not in messages:
            raise bad_file(f"Message {number} follows {parent_id}, which does not come before it.")
        messages[id_] = _message(id_, parent_id, each)
        if each.get("prompt"):
            prompts[id_] = _text(each["prompt"])
    chat = Chat(
        _chat_id(document),
        as_title(document.get("title")),
        as_whole(document.get("leaf_id")),
        setup_from(document.get("setup")),
        when(document.get("updated_at")),
        bool(as_flag(document.get("is_pinned"))),
        bool(as_flag(document.get("is_named"))),
        _text(document.get("origin")) or None,
    )
    receipts = [*imported_receipts(document.get("receipts"))]
    return Exported(WholeChat(chat, list(messages.values()), receipts), prompts)


def setup_from(document: Any) -> Setup:
    return Setup(**{each.name: _text(dig(document, each.name)) or None for each in fields(Setup)})


def _message(id_: int, parent_id: int | None, each: dict[str, Any]) -> StoredMessage:
    attachments = tuple(
        Attachment(
            _text(file.get("name")),
            _text(file.get("text")),
            as_whole(file.get("tokens")) or 0,
            bool(as_flag(file.get("is_estimate"))),
        )
        for file in rows(each.get("attachments"))
    )
    details = _details(each["details"]) if isinstance(each.get("details"), dict) else {}
    status = each["status"] if each.get("status") in _STATUSES else "complete"
    texts = each["role"], _text(each.get("content")), _text(each.get("reasoning")), status
    return StoredMessage(id_, parent_id, *texts, details, attachments, when(each.get("created_at")))


def _details(stated: dict[str, Any]) -> dict[str, Any]:
    sound = json.loads(well_formed(json.dumps(plain(stated), ensure_ascii=False)))
    return {key: each for key, each in sound.items() if isinstance(each, _DETAILS.get(key, object))}


def _chat_id(document: dict[str, Any]) -> str:
    """Its own, so that links keep working, or else one that it would get every time."""
    if re.fullmatch("[0-9a-f]{16}", id_ := as_text(document.get("id")).removeprefix(TEMPORARY)):
        return id_
    return hashlib.sha256(json.dumps(id_ or document).encode()).hexdigest()[:16]


def _text(value: Any) -> str:
    return well_formed(as_text(value))

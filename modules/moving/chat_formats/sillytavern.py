"""SillyTavern's chats: a header, which a group's may lack, and then a line for each message."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from modules.characters.values import as_flag, as_text, as_whole, dig
from modules.moving.chat_formats.draft import (
    FILES,
    PICTURES,
    TOOL_CALLS,
    Draft,
    attachment,
    clean,
    rows,
    title_in,
    when,
)

_NOT_A_SPEAKER = ("narrator", "comment", "generic", "help", "welcome")


def is_line(document: dict[str, Any]) -> bool:
    is_header = "chat_metadata" in document or document.keys() >= {"user_name", "character_name"}
    return is_header or "mes" in document


def read(lines: Sequence[dict[str, Any]], path: PurePath) -> Draft:
    header = next((line for line in lines if "mes" not in line), {})
    messages = [line for line in lines if "mes" in line]
    replies = [each for each in messages if _role(each) == "assistant"]
    # Names alone do not show a group, since a character may have been renamed.
    avatars = {as_text(each.get("original_avatar")) for each in replies} - {""}
    is_group = len(avatars) > 1 or path.parent.name.lower() == "group chats"
    draft = Draft("sillytavern", path.stem, title=title_in(path))
    draft.updated_at = when(header.get("create_date"))
    if path.parent.parent.name.lower() == "chats":
        draft.character = path.parent.name
    elif replies and not is_group:
        draft.character = clean(replies[0].get("name")).strip()
    for message in messages:
        _add_swipes(draft, message, is_group)
    return draft


def _role(message: dict[str, Any]) -> str:
    """`is_system` alone only means that the model was not shown it."""
    if as_flag(message.get("is_user")):
        return "user"
    is_apps = as_flag(message.get("is_system")) and "System" in as_text(message.get("name"))
    return "system" if is_apps or dig(message, "extra", "type") in _NOT_A_SPEAKER else "assistant"


def _add_swipes(draft: Draft, message: dict[str, Any], is_group: bool) -> None:
    role, extra, text = _role(message), message.get("extra"), as_text(message["mes"])
    files = rows(dig(extra, "files")) or rows([dig(extra, "file")])
    attachments = tuple(attachment(f.get("name"), f["text"]) for f in files if f.get("text"))
    draft.left_out[FILES] += len(files) - len(attachments)
    draft.left_out[PICTURES] += bool(dig(extra, "image") or dig(extra, "media"))
    if dig(extra, "tool_invocations"):
        draft.left_out[TOOL_CALLS] += 1
        return

    listed, infos = message.get("swipes"), message.get("swipe_info")
    swipes = [*map(as_text, listed)] if isinstance(listed, list) else []  # a null keeps its place
    current = as_whole(message.get("swipe_id"))
    if current is None or not 0 <= current < len(swipes):
        current = swipes.index(text) if text in swipes else len(swipes)
    swipes[current : current + 1] = [text]  # an edit may not have reached its swipe
    facts = dict(enumerate(infos if isinstance(infos, list) else [])) | {current: message}
    speaker = f"{as_text(message.get('name'))}: " if is_group and role == "assistant" else ""
    parent_id = draft.leaf_id
    for number, swipe in enumerate(swipes):
        id_ = draft.add(
            parent_id,
            role,
            speaker + swipe if swipe else "",
            at=dig(facts.get(number), "send_date") or message.get("send_date"),
            model=dig(facts.get(number), "extra", "model"),
            reasoning=dig(facts.get(number), "extra", "reasoning"),
            attachments=attachments,
            is_hidden=bool(as_flag(message.get("is_system"))),
        )
        if number == current:
            draft.leaf_id = id_

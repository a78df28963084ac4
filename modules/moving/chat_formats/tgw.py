"""text-generation-webui's chats: rows of [user, assistant], and since 2025 `metadata` on them."""

import re
from pathlib import PurePath
from typing import Any

from modules.characters.values import as_text, as_whole, bad_file, dig
from modules.moving.chat_formats.draft import (
    PICTURES,
    TOOL_CALLS,
    Draft,
    attachment,
    is_dated,
    rows,
    title_in,
    when,
)

GREETING = "<|BEGIN-VISIBLE-CHAT|>"
_OLD_NAME = re.compile(r"persistent_(.+)|(.+)_persistent|(.+)_\d{8}-[\d-]+")


def is_chat(document: dict[str, Any]) -> bool:
    if isinstance(data := document.get("data"), list) and data:
        return "data_visible" in document or all(map(_is_pair, data))
    return any(isinstance(document.get(key), list) for key in ("internal", "data_visible"))


def read(document: dict[str, Any], path: PurePath) -> Draft:
    """`visible` is never read: it is HTML, which extensions have changed."""
    pairs = document.get("internal", document.get("data"))
    if not isinstance(pairs, list):
        raise bad_file("It has no `internal` list, where a chat's own text is.")
    draft = Draft("tgw", path.stem, title=title_in(path), character=_character(path))
    draft.updated_at = when(path.stem) if is_dated(path.stem) else 0
    for number, pair in enumerate(pairs):
        if not isinstance(pair, list):
            raise bad_file(f"Row {number + 1} of the chat is not a pair of messages.")
        draft.left_out[TOOL_CALLS] += any(pair[2:3])
        for role, text in zip(("user", "assistant"), pair, strict=False):
            if text != GREETING:
                facts = dig(document, "metadata", f"{role}_{number}")
                _add_versions(draft, role, as_text(text), facts)
    return draft


def _add_versions(draft: Draft, role: str, text: str, facts: Any) -> None:
    """The chat goes on from the one in the row. The others have nothing after them."""
    files = rows(dig(facts, "attachments"))
    texts = [each for each in files if each.get("type") != "image" and each.get("content")]
    attachments = tuple(attachment(each.get("name"), each["content"]) for each in texts)
    draft.left_out[PICTURES] += sum(each.get("type") == "image" for each in files)
    draft.left_out[TOOL_CALLS] += bool(dig(facts, "tool_sequence"))

    versions = rows(dig(facts, "versions"))
    alike = [n for n, each in enumerate(versions) if as_text(each.get("content")) == text]
    if not alike:
        alike, versions = [len(versions)], [*versions, {"content": text}]
    stated = as_whole(dig(facts, "current_version_index"))
    current, parent_id = stated if stated in alike else alike[-1], draft.leaf_id
    for number, version in enumerate(versions):
        id_ = draft.add(
            parent_id,
            role,
            version.get("content"),
            at=version.get("timestamp") or dig(facts, "timestamp"),
            model=version.get("model_name") or (number == current and dig(facts, "model_name")),
            attachments=attachments,
        )
        if number == current:
            draft.leaf_id = id_


def _character(path: PurePath) -> str:
    """The folder is the only record of it, or in 2023 the file's name."""
    if path.parent.parent.name.lower() == "chat":
        return path.parent.name
    found = _OLD_NAME.fullmatch(path.stem)
    name = next(filter(None, found.groups())) if found else ""
    return "" if name.lower() in ("instruct", "none") else name


def _is_pair(row: Any) -> bool:
    return isinstance(row, list) and len(row) == 2 and all(isinstance(half, str) for half in row)

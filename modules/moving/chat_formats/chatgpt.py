"""A conversation of ChatGPT's export: a tree of nodes, many of which its own page never shows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from modules.characters.values import as_text, bad_file, dig
from modules.moving.chat_formats.draft import FILES, TOOL_CALLS, Draft, clean, rows, when
from modules.moving.chat_formats.lists import text_of

# Its page draws these as links and cards. Of a named thing, the name is kept.
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_CITATION = re.compile(" ?\ue200[^\ue200\ue201]*\ue201|[\ue203-\ue206]|【[\\d:]+†[^【】]*】")
_SPOKEN = ("text", "multimodal_text", None)


def is_chat(document: dict[str, Any]) -> bool:
    marks = {"current_node", "conversation_id", "create_time"}
    nodes = mapping.values() if isinstance(mapping := document.get("mapping"), dict) else ()
    has_nodes = any(isinstance(node, dict) and "message" in node for node in nodes)
    return has_nodes or ("mapping" in document and bool(marks & document.keys()))


def read(document: dict[str, Any]) -> Draft:
    if not isinstance(mapping := document.get("mapping"), dict):
        raise bad_file("Its `mapping`, where the messages should be, is not an object.")
    label = as_text(document.get("conversation_id") or document.get("id"))
    draft = Draft("chatgpt", label, bool(label), clean(document.get("title")))
    draft.updated_at = when(document.get("update_time") or document.get("create_time"))
    # For each node: the message that its children follow, and reasoning that awaits an answer.
    reached: dict[str | None, tuple[int | None, str]] = {None: (None, "")}
    for key, parent in _parents_first(mapping):
        reached[key] = _add(draft, dig(mapping[key], "message"), *reached[parent])
    draft.leaf_id = reached.get(as_text(document.get("current_node")), (None,))[0]
    return draft


def _parents_first(mapping: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Each node once, with its parent. An orphan is a root, and so is a cycle's first node."""
    children: dict[str, list[str]] = defaultdict(list)
    for key, node in mapping.items():
        if isinstance(listed := dig(node, "children"), list):
            children[key] += map(as_text, listed)
    for key, node in mapping.items():
        children[as_text(dig(node, "parent"))].append(key)
    below = {child for key in mapping for child in children[key]}
    seen = set()
    for root in sorted(mapping, key=below.__contains__):
        waiting: list[tuple[str, str | None]] = [(root, None)]
        while waiting:
            key, parent = waiting.pop()
            if key in mapping and key not in seen:
                seen.add(key)
                yield key, parent
                waiting += [(child, key) for child in reversed(children[key])]


def _custom_instructions(message: Any) -> str:
    """The metadata has them as typed. The content, if any, adds a preamble."""
    content, typed = dig(message, "content"), dig(message, "metadata", "user_context_message_data")
    texts = (
        dig(typed, "about_user_message") or dig(content, "user_profile"),
        dig(typed, "about_model_message") or dig(content, "user_instructions"),
    )
    return "\n\n".join(as_text(each).strip() for each in texts if each)


def _add(draft: Draft, message: Any, parent_id: int | None, thought: str) -> tuple[int | None, str]:
    role, content = dig(message, "author", "role"), dig(message, "content")
    kind, facts = dig(content, "content_type"), dig(message, "metadata")
    if kind == "thoughts":
        steps = [as_text(step.get("content")) for step in rows(content.get("thoughts"))]
        draft.count(thought := "\n\n".join(filter(None, [thought, *steps])))
        return parent_id, thought
    if instructions := _custom_instructions(message):
        if not draft.messages:  # they may be repeated later
            draft.add(None, "system", instructions)
        return parent_id, thought
    if role == "tool" or dig(message, "recipient") not in ("all", None):
        draft.left_out[TOOL_CALLS] += 1
        text_of(dig(content, "parts"), draft)  # counts the pictures that it drew
        return parent_id, thought
    is_shown = role in ("user", "assistant") or (role == "system" and parent_id is None)
    if not is_shown or dig(facts, "is_visually_hidden_from_conversation"):
        return parent_id, thought

    if kind in _SPOKEN:
        text = text_of(dig(content, "parts") if isinstance(content, dict) else content, draft)
    else:
        text = f"```\n{as_text(content.get('text'))}\n```" if kind == "code" else ""
    files = rows(dig(facts, "attachments"))
    draft.left_out[FILES] += sum("image" not in as_text(f.get("mime_type")) for f in files)
    if not text.strip():
        return parent_id, thought
    if role == "assistant":
        text = _CITATION.sub("", _ENTITY.sub(r"\1", text))
    at, model = message.get("create_time"), dig(facts, "model_slug")
    thought = thought if role == "assistant" else ""
    return draft.add(parent_id, role, text, at=at, model=model, reasoning=thought), ""

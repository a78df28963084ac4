"""Plain lists of messages: `role` and `content`, or ShareGPT's `from` and `value`."""

from typing import Any

from modules.characters.values import as_text, bad_file, dig
from modules.moving.chat_formats.draft import FILES, PICTURES, TOOL_CALLS, Draft, clean, rows, when

_HOLDERS = ("messages", "conversations", "conversation", "items")
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai"), "assistant"),
    **dict.fromkeys(("bard", "bing", "claude"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_TOOLS = ("tool", "function", "function_call", "function_response", "observation", "ipython")


def is_message(document: dict[str, Any]) -> bool:
    return document.keys() >= {"role", "content"} or document.keys() >= {"from", "value"}


def messages_in(document: Any) -> list[Any] | None:
    """Of a conversation, which is its list or holds it."""
    held = [document] if isinstance(document, list) else [dig(document, key) for key in _HOLDERS]
    return next((each for each in held if any(map(is_message, rows(each)))), None)


def read(document: Any, label: str) -> Draft:
    messages = [each for each in messages_in(document) or () if each is not None]
    is_sharegpt = any("from" in each for each in rows(messages))
    draft = Draft("sharegpt" if is_sharegpt else "list", as_text(dig(document, "id")) or label)
    draft.title = clean(dig(document, "title"))
    draft.updated_at = when(dig(document, "updated_at") or dig(document, "created_at"))
    draft.add(None, "system", text_of(dig(document, "system"), draft))
    for number, message in enumerate(messages, 1):
        speaker = as_text(dig(message, "role") or dig(message, "from")).strip().lower()
        if speaker in _TOOLS or dig(message, "tool_calls") or dig(message, "function_call"):
            draft.left_out[TOOL_CALLS] += 1
        if speaker in _TOOLS:
            continue
        if speaker not in _ROLES:
            problem = f"Message {number} is from {speaker[:40]!r}, not user, assistant or system."
            raise bad_file(problem)
        draft.left_out[PICTURES] += bool(message.get("images"))
        parts = message.get("content", message.get("value"))
        thoughts = [each.get("thinking") for each in rows(parts)]
        thoughts += [message.get(key) for key in ("reasoning_content", "reasoning", "thinking")]
        draft.leaf_id = draft.add(
            draft.leaf_id,
            _ROLES[speaker],
            text_of(parts, draft),
            at=message.get("timestamp") or message.get("created_at"),
            model=message.get("model"),
            reasoning=next(filter(None, thoughts), None),
        )
    return draft


def text_of(content: Any, draft: Draft) -> str:
    """Content may come in parts. The draft is told of those that are not text."""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind = as_text(dig(part, "type") or dig(part, "content_type"))
        if not isinstance(part, dict) or "text" in part:
            texts.append(as_text(part["text"] if isinstance(part, dict) else part))
        elif "thinking" not in kind:
            is_tools = "tool" in kind or "function" in kind
            draft.left_out[PICTURES if "image" in kind else TOOL_CALLS if is_tools else FILES] += 1
    return "\n\n".join(filter(None, texts))

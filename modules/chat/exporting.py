"""A chat as a file: Markdown to read, or JSON that imports back to the same."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from modules.chat.chats import StoredMessage, WholeChat

FORMAT, VERSION = "loadstone-chat", 1

_MARKUP = re.compile(r"[\\`*_\[\]<>#&~$]")
_NOT_TEXT = {"html_block", "html_inline", "image"}


def as_json(whole: WholeChat, prompts: Mapping[int, str] | None = None) -> bytes:
    """Every branch. Messages are numbered from 1, so the same chat gives the same file anywhere."""
    chat, prompts = whole.chat, prompts or {}
    numbers: dict[int | None, int] = {each.id: n for n, each in enumerate(whole.messages, 1)}

    def written(message: StoredMessage) -> dict[str, Any]:
        extras = {
            "reasoning": message.reasoning,
            "attachments": [*map(asdict, message.attachments)],
            "details": message.details,
            "prompt": prompts.get(message.id),
        }
        return {
            "id": numbers[message.id],
            "parent_id": numbers.get(message.parent_id),
            "role": message.role,
            "content": message.content,
            "status": message.status,
            "created_at": message.created_at,
        } | {name: value for name, value in extras.items() if value}

    document = {"format": FORMAT, "version": VERSION} | asdict(chat)
    document["setup"] = {name: value for name, value in asdict(chat.setup).items() if value}
    document |= {"leaf_id": numbers.get(chat.leaf_id), "messages": [*map(written, whole.messages)]}
    document |= {"receipts": [*map(asdict, whole.receipts)]} if whole.receipts else {}
    text = json.dumps(document, ensure_ascii=False, indent=1)
    return f"{text}\n".encode(errors="backslashreplace")


def as_markdown(whole: WholeChat, character: str = "", user: str = "") -> bytes:
    """The branch on show, under these speakers' names."""
    speakers = {"user": user or "You", "assistant": character or "Assistant"}
    parts = [f"# {_literal(whole.chat.title or 'New chat')}"]
    if system := whole.chat.setup.system:
        parts += ["## System prompt", _contained(system)]
    for message in _on_show(whole):
        speaker, model = speakers.get(message.role, "System"), message.details.get("model")
        parts.append(f"## {_literal(f'{speaker} ({model})' if model else speaker)}")
        for each in message.attachments:
            parts += [f"Attached: {_literal(each.name)}", _fenced(each.text)]
        if message.reasoning.strip():
            parts.append(f"> **Reasoning**\n>\n{_contained(message.reasoning, '> ')}")
        parts.append(_contained(message.content))
        if message.status != "complete":
            parts.append("*This reply was not finished.*")
    return ("\n\n".join(filter(None, parts)) + "\n").encode(errors="replace")


def file_name(whole: WholeChat, suffix: str) -> str:
    words = re.sub(r"[^\w-]+", " ", whole.chat.title).strip()[:60].strip()
    return f"{words or 'Chat'}{suffix}"


def _on_show(whole: WholeChat) -> list[StoredMessage]:
    wanted, branch = whole.chat.leaf_id, []
    for message in reversed(whole.messages):
        if message.id == wanted:
            branch.append(message)
            wanted = message.parent_id
    return branch[::-1]


def _literal(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _contained(text: str, margin: str = "") -> str:
    """As it is, or as a code block if it holds HTML or a picture, or would spill into the next."""
    from markdown_it import MarkdownIt  # slow to import

    def with_margin(lines: str) -> str:
        return margin + re.sub(r"\r\n?|\n", f"\n{margin}", lines)

    definitions: dict[str, Any] = {}
    written = with_margin(text := text.strip("\r\n").rstrip())
    blocks = MarkdownIt().enable("table").parse(f"{written}\n\n# next", definitions)
    kinds = {each.type for block in blocks for each in (block, *(block.children or ()))}
    is_plain = blocks[-1].type == "heading_close" and not (kinds & _NOT_TEXT or definitions)
    return written if is_plain else with_margin(_fenced(text))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"

"""Tells which kind of chat file a text is, by its shape and never by its name."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters.values import as_text, dig
from modules.moving.chat_formats import chatgpt, lists, own, sillytavern, tgw
from modules.moving.chat_formats.draft import Draft, rows
from modules.moving.chat_formats.json_values import Damage, values_in

Read = Draft | own.Exported | Damage

LOOKED_AT = 50  # values, since the first few may be damaged
_CHAT_WORDS = re.compile(
    r'"(internal|data_visible|mes|chat_metadata|mapping|messages|conversations|loadstone-chat)"'
    r'|^\[\s*\{\s*"(role|from)"'
)


def chats_in(text: str, path: PurePath) -> Iterator[Read] | None:
    """None if it holds no chat. They are read as they are asked for."""
    if not re.match(r"[\s\ufeff]*[\[{]", text) and path.suffix.lower() != ".jsonl":
        return None
    values, seen = values_in(text), []
    for value in itertools.islice(values, LOOKED_AT):
        seen.append(value)
        if _is_conversation(value):
            return _many(itertools.chain(seen, values), path)
        if isinstance(value, dict) and (sillytavern.is_line(value) or lists.is_message(value)):
            return _one([*seen, *values], path)
        if any(map(_is_conversation, held := rows(dig(value, "conversations")))):
            return _many(held, path)
    damage = [each for each in seen if isinstance(each, Damage)]
    return iter(damage[:1]) if damage and _CHAT_WORDS.search(text[:100_000]) else None


def _is_conversation(value: Any) -> bool:
    tests = own.is_chat, chatgpt.is_chat, tgw.is_chat
    is_known = isinstance(value, dict) and any(test(value) for test in tests)
    return is_known or lists.messages_in(value) is not None


def _one(lines: list[Any], path: PurePath) -> Iterator[Read]:
    """Each value is a message."""
    yield from (each for each in lines if isinstance(each, Damage))
    messages = rows(lines)
    try:
        if any(map(sillytavern.is_line, messages)):
            yield _with_messages(sillytavern.read(messages, path))
        else:
            yield _with_messages(lists.read(messages, path.stem))
    except LoadstoneError as error:
        yield Damage(str(error))


def _many(values: Iterable[Any], path: PurePath) -> Iterator[Read]:
    """Each value is a conversation."""
    values = iter(values)
    start = list(itertools.islice(values, 2))
    for number, value in enumerate(itertools.chain(start, values), 1):
        try:
            read = _with_messages(_conversation(value, path, is_alone=len(start) == 1))
        except LoadstoneError as error:
            title = as_text(dig(value, "title"))[:60]
            which = f"Conversation {number}" + (f" ({title!r})" if title else "")
            read = Damage(f"{which}: {error}" if len(start) > 1 else str(error))
        yield read


def _with_messages(read: Read) -> Read:
    if isinstance(read, Draft) and not read.messages:
        raise LoadstoneError("It holds no messages.")
    return read


def _conversation(value: Any, path: PurePath, is_alone: bool) -> Read:
    if isinstance(value, Damage):
        return value
    if not _is_conversation(value):
        raise LoadstoneError("It is not a chat.")
    if isinstance(value, dict) and own.is_chat(value):
        return own.read(value)
    if isinstance(value, dict) and chatgpt.is_chat(value):
        return chatgpt.read(value)
    if isinstance(value, dict) and tgw.is_chat(value):
        return tgw.read(value, path if is_alone else PurePath())
    return lists.read(value, path.stem if is_alone else "")

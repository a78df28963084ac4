"""A chat as it is read from another app's file, before it has a place in the store."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePath
from typing import Any

from loaders.protocol import well_formed
from modules.characters.values import as_number, as_text, bad_file
from modules.chat.archive import LONGEST_TITLE
from modules.chat.chats import Attachment, StoredMessage, with_attachments

PICTURES, TOOL_CALLS, FILES = "Pictures", "Tool calls", "Attached files"
MAX_CHARACTERS = 256 * 2**20  # in one chat
MAX_MESSAGES = 500_000

_LATEST = 32_503_680_000  # the year 3000, in seconds; a larger time is in milliseconds
_END = "<|end|>"  # with which other models end an answer
# Markers count only before the answer, and the prompt may have held the opening one.
_THOUGHTS = (
    ("<think>", "</think>"),
    ("<seed:think>", "</seed:think>"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", _END),
)
_FINAL_CHANNEL = re.compile(r"\s*(<\|start\|>assistant)?<\|channel\|>final<\|message\|>")
_NUMBERED_DATE = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?) ?@(\d\d?)h ?(\d\d?)m ?(\d\d?)s"
    r"|(\d{4})(\d\d)(\d\d)-(\d\d)-?(\d\d)-?(\d\d)"
)
_WORDED_DATES = ("%b %d, %Y %H:%M", "%B %d, %Y %I:%M%p", "%B %d, %Y %I:%M %p")
_NOT_A_TITLE = re.compile(
    r"persistent(_.+)?|.+_persistent|exported_history|(chat|history|log)?s?[\W\d_]*", re.I
)


@dataclass
class Draft:
    format: str
    label: str = ""  # what its app knows it by, which stays the same as it grows
    has_own_id: bool = False  # the label is the id of no other chat, anywhere
    title: str = ""
    character: str = ""  # a card's file name, or else a name
    system: str = ""
    updated_at: float = 0
    leaf_id: int | None = None
    messages: list[StoredMessage] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    _characters: int = 0

    def count(self, *texts: str) -> None:
        """Versions each get a copy of what they share, so a small file can make a vast chat."""
        self._characters += sum(map(len, texts))
        if self._characters > MAX_CHARACTERS or len(self.messages) >= MAX_MESSAGES:
            raise bad_file(
                f"It has more than {MAX_MESSAGES:,} messages or {MAX_CHARACTERS:,} characters."
            )

    def add(
        self,
        parent_id: int | None,
        role: str,
        text: Any,
        *,
        at: Any = None,
        model: Any = None,
        reasoning: Any = None,
        attachments: tuple[Attachment, ...] = (),
        is_hidden: bool = False,
    ) -> int | None:
        """Gives what the next message follows, which is `parent_id` if this one was empty."""
        content, thought = clean(text), clean(reasoning)
        if role == "assistant" and not thought:
            thought, content = without_thought(content)
        if role == "system" and parent_id is None and not (is_hidden or self.messages):
            self.system = "\n\n".join(filter(None, [self.system, content.strip()]))
            self.count(self.system)
            return None
        if not (content.strip() or thought or attachments):
            return parent_id
        details = {"model": clean(model)} if model and role == "assistant" else {}
        details |= {"for_model": ""} if is_hidden else {}
        self.count(content, thought, *details.values(), with_attachments("", attachments))
        id_, texts = len(self.messages) + 1, (role, content, thought, "complete")
        self.messages.append(StoredMessage(id_, parent_id, *texts, details, attachments, when(at)))
        return id_


def clean(value: Any) -> str:
    return well_formed(as_text(value)).replace("\0", "")


def as_title(value: Any) -> str:
    return " ".join(clean(value).split())[:LONGEST_TITLE]


def attachment(name: Any, text: Any) -> Attachment:
    text = clean(text)
    return Attachment(clean(name) or "file", text, len(text) // 4, is_estimate=True)


def rows(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def title_in(path: PurePath) -> str:
    """A file's name is its chat's, unless the app made it up."""
    return "" if is_dated(path.stem) or _NOT_A_TITLE.fullmatch(path.stem) else clean(path.stem)


def is_dated(name: str) -> bool:
    """To the second, as the apps name their chats."""
    return bool(_NUMBERED_DATE.search(name))


def without_thought(text: str) -> tuple[str, str]:
    """The reasoning and the answer."""
    for opener, closer in _THOUGHTS:
        thought, closed, answer = text.lstrip().removeprefix(opener).partition(closer)
        is_opened = text.lstrip().startswith(opener)
        is_spoken_of = opener in thought or thought.endswith("`")
        header = _FINAL_CHANNEL.match(answer)
        if is_opened or (closed and not is_spoken_of and (header or closer != _END)):
            return thought.strip(), answer[header.end() if header else 0 :].lstrip("\r\n")
    return "", text


def when(value: Any) -> float:
    """Seconds since 1970, or 0 if it is no time. One with no zone is in this machine's."""
    if not value:
        return 0
    if (number := as_number(value)) is None:
        try:
            number = _date(as_text(value).strip()).timestamp()
        except (ValueError, OverflowError, OSError):
            return 0
    return next((number / unit for unit in (1, 1000) if 0 < number < _LATEST * unit), 0)


def _date(text: str) -> datetime:
    if found := _NUMBERED_DATE.search(text):
        year, month, day, hour, minute, second = map(int, filter(None, found.groups()))
        return datetime(year, month, day, hour, minute, second)
    for pattern in _WORDED_DATES if text[:1].isalpha() else ():
        try:
            return datetime.strptime(text, pattern)
        except ValueError:
            continue
    return datetime.fromisoformat(text)

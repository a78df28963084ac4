"""Reads a lorebook's entries: V3's fields, SillyTavern's extensions, and V3's decorators."""

import enum
import re
from collections.abc import Iterator, Sequence
from typing import Any

from modules.extensions.hooks import Settings

from .macros import changes
from .values import ROLES, count, flag, mapping, number, role, text, words

USUAL_DEPTH = 4
FOR_EVER = 10**9  # messages


class Place(enum.Enum):
    """The first seven have SillyTavern's numbers."""

    BEFORE_CHARACTER = 0
    AFTER_CHARACTER = 1
    BEFORE_NOTE = 2
    AFTER_NOTE = 3
    IN_CHAT = 4
    BEFORE_EXAMPLES = 5
    AFTER_EXAMPLES = 6
    BEFORE_DESCRIPTION = "before_desc"
    AFTER_DESCRIPTION = "after_desc"
    PERSONALITY = "personality"
    SCENARIO = "scenario"


_PLACES = {place.value: place for place in Place}
# The decorators that are honoured, each with the values that it takes.
_DECORATORS = {
    **dict.fromkeys(("activate", "dont_activate", "ignore_on_max_context"), ""),
    **dict.fromkeys(("keep_activate_after_match", "dont_activate_after_match"), ""),
    **dict.fromkeys(("activate_only_after", "activate_only_every", "is_greeting"), r"\d+"),
    **dict.fromkeys(("depth", "scan_depth"), r"-?\d+"),
    **dict.fromkeys(("additional_keys", "exclude_keys"), ".+"),
    "role": "|".join(ROLES),
    "position": "|".join(name for name in _PLACES if isinstance(name, str)),
}


class Book:
    def __init__(self, data: dict[str, Any], settings: Settings) -> None:
        self.settings = settings
        self.scan_depth = count(data.get("scan_depth"), settings["scan_depth"])
        self.is_recursive = flag(data.get("recursive_scanning"), settings["recursive_scanning"])
        self.token_budget = count(data.get("token_budget"))  # 0 is none of its own


class Entry:
    def __init__(self, data: dict[str, Any], book: Book) -> None:
        self.book, more = book, mapping(data.get("extensions"))
        marks, self.content = _decorators(text(data.get("content")))

        # What it looks for
        self.keys = words(data.get("keys"))
        is_selective = flag(data.get("selective"))
        self.secondary_keys = words(data.get("secondary_keys")) if is_selective else []
        self.logic = count(more.get("selectiveLogic"))
        self.required_keys = words(marks.get("additional_keys"))
        self.excluded_keys = words(marks.get("exclude_keys"))
        self.scan_depth = count(marks.get("scan_depth", more.get("scan_depth")), book.scan_depth)
        usual_case = flag(data.get("case_sensitive"), book.settings["case_sensitive"])
        self.is_case_sensitive = flag(more.get("case_sensitive"), usual_case)
        self.whole_words = flag(more.get("match_whole_words"), book.settings["whole_words"])

        # When it fires
        self.is_forced = "activate" in marks
        self.is_barred = "dont_activate" in marks and not self.is_forced
        self.is_constant = flag(data.get("constant")) or self.is_forced
        uses_chance = flag(more.get("useProbability"), True)
        self.chance = number(more.get("probability"), 100) if uses_chance else 100
        self.is_recursive = book.is_recursive and not flag(more.get("exclude_recursion"))
        self.triggers_others = not flag(more.get("prevent_recursion"))
        level = more.get("delay_until_recursion")
        self.recursion_level = count(level, int(flag(level)))
        self.delay = count(more.get("delay"))
        self.sticky, self.cooldown = count(more.get("sticky")), count(more.get("cooldown"))
        if "keep_activate_after_match" in marks:
            self.sticky = FOR_EVER
        if "dont_activate_after_match" in marks:
            self.cooldown = FOR_EVER
        self.after_replies = count(marks.get("activate_only_after"))
        self.every_replies = count(marks.get("activate_only_every")) or 1
        self.greeting = count(marks["is_greeting"]) if "is_greeting" in marks else None

        # Its rivals
        self.groups = words(more.get("group"))
        self.overrides_group = flag(more.get("group_override"))
        self.is_scored = flag(more.get("use_group_scoring"))
        self.weight = count(more.get("group_weight"), 100)
        self.order = number(data.get("insertion_order"), 100)
        self.priority = number(data.get("priority"), self.order)

        # Where it goes
        usual = 0 if data.get("position") == "before_char" else 1
        position = Place.IN_CHAT.value if "depth" in marks else count(more.get("position"), usual)
        self.place = _PLACES.get(marks.get("position", position), Place.AFTER_CHARACTER)
        self.depth = count(marks.get("depth", more.get("depth")), USUAL_DEPTH)
        self.role = role(marks.get("role", more.get("role")))
        self.is_optional = "ignore_on_max_context" in marks

    @property
    def is_steady(self) -> bool:
        """Whether it gives every reply of a chat the same text."""
        timed = self.delay or self.cooldown or self.after_replies or self.every_replies > 1
        uncertain = self.chance < 100 or self.groups or self.recursion_level
        conditional = self.required_keys or self.excluded_keys
        return self.is_constant and not (timed or uncertain or conditional or changes(self.content))


def read_entries(books: Sequence[Any], settings: Settings) -> Iterator[Entry]:
    """Those that can fire."""
    for data in map(mapping, books):
        book, listed = Book(data, settings), data.get("entries")
        for item in map(mapping, listed if isinstance(listed, list) else mapping(listed).values()):
            entry = Entry(item, book)
            if flag(item.get("enabled"), True) and entry.content and not entry.is_barred:
                yield entry


def _decorators(content: str) -> tuple[dict[str, str], str]:
    """The values of the decorators that count, and the text without any."""
    if "@@" not in content:
        return {}, content
    marks: dict[str, str] = {}
    lines, was_honoured = [], True
    for line in content.split("\n"):
        if not (found := re.fullmatch(r"@@(@?)([A-Za-z_]+)(\s.*)?", line)):
            lines.append(line)
        elif not (found[1] and was_honoured):  # @@@ stands in for the one before it
            name, value = found[2], (found[3] or "").strip()
            was_honoured = name in _DECORATORS and bool(re.fullmatch(_DECORATORS[name], value))
            if was_honoured:
                marks.setdefault(name, value)
    return marks, "\n".join(lines).strip()

"""The shapes that a lorebook comes in, and the one shape that we keep: V3's."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from modules.characters.values import (
    as_flag,
    as_number,
    as_text,
    as_whole,
    as_words,
    bad_file,
    dig,
    plain,
    readable,
)

Book = dict[str, Any]
Entry = dict[str, Any]
Types = Mapping[str, Callable[[Any], Any]]

SPEC = "lorebook_v3"

_BOOK_TYPES: Types = {
    "name": as_text,
    "description": as_text,
    "scan_depth": as_whole,
    "token_budget": as_whole,
    "recursive_scanning": as_flag,
}
_ENTRY_TYPES: Types = {
    **dict.fromkeys(["keys", "secondary_keys"], as_words),
    **dict.fromkeys(["content", "name", "comment"], as_text),
    **dict.fromkeys(["insertion_order", "priority"], as_number),
    **dict.fromkeys(["enabled", "constant", "selective", "case_sensitive", "use_regex"], as_flag),
}
# A field of SillyTavern's world files: its name in an entry's `extensions`, and its type.
_WORLD_EXTENSIONS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "position": ("position", as_whole),
    "depth": ("depth", as_whole),
    "role": ("role", as_whole),
    "selectiveLogic": ("selectiveLogic", as_whole),
    "probability": ("probability", as_number),
    "useProbability": ("useProbability", as_flag),
    "group": ("group", as_text),
    "groupOverride": ("group_override", as_flag),
    "groupWeight": ("group_weight", as_number),
    "useGroupScoring": ("use_group_scoring", as_flag),
    "excludeRecursion": ("exclude_recursion", as_flag),
    "preventRecursion": ("prevent_recursion", as_flag),
    "delayUntilRecursion": (
        "delay_until_recursion",  # a flag, or a level of recursion
        lambda value: as_whole(value) if str(value).isdigit() else as_flag(value),
    ),
    "scanDepth": ("scan_depth", as_whole),
    "matchWholeWords": ("match_whole_words", as_flag),
    "caseSensitive": ("case_sensitive", as_flag),
    "sticky": ("sticky", as_whole),
    "cooldown": ("cooldown", as_whole),
    "delay": ("delay", as_whole),
    "ignoreBudget": ("ignore_budget", as_flag),
    "vectorized": ("vectorized", as_flag),
    "displayIndex": ("display_index", as_whole),
    "automationId": ("automation_id", as_text),
}
_EXTENSION_TYPES: Types = dict(_WORLD_EXTENSIONS.values())
_WORLD_FIELDS = {
    "uid": "id",
    "key": "keys",
    "keysecondary": "secondary_keys",
    "order": "insertion_order",
}


def new_entry() -> Entry:
    required = {"keys": [], "content": "", "extensions": {}, "enabled": True}
    return required | {"insertion_order": 100, "use_regex": False}


def lorebook_document(document: Any, name: str) -> dict[str, Any] | None:
    """A separate book as V3 has it, or None if it is no book. `name` is for one that has none."""
    if dig(document, "spec") == SPEC:
        outer: dict[str, Any] = plain(document)
        book = outer.get("data")
    elif _has_entries(document):
        outer, book = {}, document
    else:
        return None
    book = tidy_book(plain(book))
    return {"spec": SPEC} | outer | {"data": book | {"name": book.get("name") or name}}


def tidy_book(book: Any) -> Book:
    """Loses nothing and makes nothing up: a value that makes no sense stays as it is."""
    book = {"entries": book} if isinstance(book, list) else book
    entries = _listed(dig(book, "entries") or [])
    if not isinstance(book, dict) or not isinstance(entries, list):
        raise bad_file("The lorebook has no list of entries.")
    tidied = [_tidy_entry(entry, place) for place, entry in enumerate(entries, 1) if entry]
    return _typed(book, _BOOK_TYPES) | {"entries": tidied}


def books_in_use(books: Iterable[Book]) -> tuple[Book, ...]:
    """Tidy books, for a prompt: each field that V3 requires is there, and each has its type.

    An entry is left out if an earlier book has it, and so is a book that this leaves empty.
    """
    seen: set[tuple[Any, ...]] = set()
    kept = []
    for book in books:
        entries = [entry for entry in map(sound_entry, book["entries"]) if _gist(entry) not in seen]
        seen.update(map(_gist, entries))
        if entries:
            extensions = _sound(book.get("extensions"), {})
            kept.append(_sound(book, _BOOK_TYPES) | {"extensions": extensions, "entries": entries})
    return tuple(kept)


def sound_entry(entry: Entry) -> Entry:
    extensions = _sound(entry.get("extensions"), _EXTENSION_TYPES)
    sound = new_entry() | _sound(entry, _ENTRY_TYPES)
    is_named = sound.get("position") in (None, "before_char", "after_char")
    if not is_named and (number := as_whole(sound.pop("position"))) is not None:
        extensions.setdefault("position", number)
    return sound | {"content": readable(sound["content"]), "extensions": extensions}


def _gist(entry: Entry) -> tuple[Any, ...]:
    return entry["content"], *entry["keys"]


def _listed(entries: Any) -> Any:
    """A world file keeps them by number, and JavaScript goes through numbers in their order."""
    if not isinstance(entries, dict):
        return entries
    return [entries[key] for key in sorted(entries, key=lambda key: as_number(key) or 0)]


def _has_entries(document: Any) -> bool:
    if not isinstance(entries := _listed(dig(document, "entries")), list):
        return False
    marks = {"key", "keys", "uid", "constant"}
    rows = [each for each in entries if isinstance(each, dict)]
    return not entries or any("content" in each and marks & each.keys() for each in rows)


def _tidy_entry(entry: Any, place: int) -> Entry:
    if not isinstance(entry, dict):
        raise bad_file(f"Entry {place} of the lorebook is not an object with keys and content.")
    if "keys" not in entry and ("key" in entry or "uid" in entry):
        entry = _from_world(entry)
    if isinstance(extensions := entry.get("extensions"), dict):
        entry = entry | {"extensions": _typed(extensions, _EXTENSION_TYPES)}
    return _typed(entry, _ENTRY_TYPES)


def _from_world(world: dict[str, Any]) -> Entry:
    """As SillyTavern puts it into a card."""
    entry, extensions = new_entry(), _sound(world.get("extensions"), {})
    for name, value in world.items():
        if name in _WORLD_EXTENSIONS:
            extensions[_WORLD_EXTENSIONS[name][0]] = value
        elif name != "disable":
            entry[_WORLD_FIELDS.get(name, name)] = value
    if (number := as_whole(entry.get("id"))) is not None:
        entry["id"] = number
    return entry | {
        "enabled": not as_flag(world.get("disable")),
        "position": "after_char" if as_whole(world.get("position")) else "before_char",
        "use_regex": True,
        "extensions": extensions,
    }


def _typed(fields: dict[str, Any], types: Types) -> dict[str, Any]:
    return fields | _sound({name: fields[name] for name in fields if name in types}, types)


def _sound(fields: Any, types: Types) -> dict[str, Any]:
    """Without the fields that are null, or cannot be given their types."""
    pairs = fields.items() if isinstance(fields, dict) else ()
    typed = {
        name: types[name](value) if name in types else value
        for name, value in pairs
        if value is not None
    }
    return {name: value for name, value in typed.items() if value is not None}

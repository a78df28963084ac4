"""A card or a lorebook as the flat form of its editor, and back.

Only what the user changed is written, so all else keeps its every byte. A repeated field is named
`group.row.field`, where the row is its place in the saved list, or else a new name.
"""

import copy
import hashlib
import itertools
from dataclasses import replace
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters.card import Card
from modules.characters.documents import V1_FIELDS, linked_books, own_book
from modules.characters.lorebooks import Book, Entry, new_entry, sound_entry
from modules.characters.values import as_words, json_bytes, readable

Form = dict[str, str]

_TEXTS = (*V1_FIELDS[1:], "system_prompt", "post_history_instructions", "creator_notes")
# SillyTavern repeats these outside `data`, for older apps.
_MIRRORS = {**{name: name for name in (*V1_FIELDS, "tags")}, "creator_notes": "creatorcomment"}
_NEW_ROWS = {"greeting": {"text": ""}, "entry": {"keys": "", "content": "", "enabled": "on"}}


def card_form(card: Card) -> Form:
    form = {name: _lines(card.data[name]) for name in _TEXTS}
    form |= {"name": _line(card.name), "tags": _line(card.data["tags"])}
    form |= {"preset": _line(card.preset)}
    for row, text in enumerate(card.data["alternate_greetings"]):
        form[f"greeting.{row}.text"] = _lines(text)
    return (
        form
        | {f"link.{_line(id)}": "on" for id in linked_books(card)}
        | _entry_form(own_book(card))
    )


def edited_card(card: Card, form: Form) -> Card:
    before, data = card_form(card), copy.deepcopy(card.data)
    changes: dict[str, Any] = {name: form[name] for name in _TEXTS if form[name] != before[name]}
    if (name := _name(form, "character")) != before["name"]:
        changes["name"] = name
    if form["tags"] != before["tags"]:
        changes["tags"] = as_words(form["tags"])
    greetings = dict(zip(rows(before, "greeting"), data["alternate_greetings"], strict=True))
    data["alternate_greetings"] = [
        greetings[row] if row in greetings and _lines(greetings[row]) == text else text
        for row, fields in rows(form, "greeting").items()
        if (text := fields["text"]) or greetings.get(row) == ""
    ]
    if (entries := _edited_entries(book := own_book(card), form)) != book["entries"]:
        changes["character_book"] = book | {"entries": entries}
    if form["preset"] != before["preset"]:
        _set_ours(data, "preset", form["preset"])
    if set(links(form)) != set(links(before)):
        _set_ours(data, "lorebooks", links(form))
    mirrored = {_MIRRORS[name]: changes[name] for name in _MIRRORS if name in changes}
    outer = card.outer | {name: mirrored[name] for name in mirrored if name in card.outer}
    return replace(card, data=data | changes, outer=outer)


def book_form(book: Book) -> Form:
    return {"name": _line(book.get("name"))} | _entry_form(book)


def edited_book(book: Book, form: Form) -> Book:
    name = book["name"] if _name(form, "lorebook") == _line(book.get("name")) else form["name"]
    return book | {"name": name.strip(), "entries": _edited_entries(book, form)}


def rows(form: Form, group: str) -> dict[str, Form]:
    found: dict[str, Form] = {}
    for name, text in form.items():
        if name.startswith(f"{group}."):
            _, row, field = name.split(".")
            found.setdefault(row, {})[field] = text
    return found


def links(form: Form) -> list[str]:
    return [name.removeprefix("link.") for name in form if name.startswith("link.")]


def with_new_row(form: Form, group: str) -> Form:
    taken = rows(form, group)
    row = next(row for number in itertools.count() if (row := f"new{number}") not in taken)
    return form | {f"{group}.{row}.{field}": text for field, text in _NEW_ROWS[group].items()}


def without_row(form: Form, group_and_row: str) -> Form:
    return {name: text for name, text in form.items() if not name.startswith(f"{group_and_row}.")}


def version(document: Any) -> str:
    """A form carries it, to tell whether its file has been changed since it was opened."""
    return hashlib.sha256(json_bytes(document)).hexdigest()[:16]


def _entry_form(book: Book) -> Form:
    return {
        f"entry.{row}.{field}": text
        for row, entry in enumerate(book["entries"])
        for field, text in _entry_fields(entry).items()
    }


def _entry_fields(entry: Entry) -> Form:
    """As a browser sends them: a box that is not ticked is absent."""
    entry = sound_entry(entry)
    ticked = {flag: "on" for flag in ("constant", "enabled") if entry.get(flag)}
    title = _line(entry.get("comment") or entry.get("name"))
    texts = {"keys": _line(entry["keys"]), "content": _lines(entry["content"])}
    return texts | ticked | {"title": title}


def _edited_entries(book: Book, form: Form) -> list[Entry]:
    saved = {str(row): entry for row, entry in enumerate(book["entries"])}
    entries = []
    for row, fields in rows(form, "entry").items():
        if row not in saved and not (fields["keys"].strip() or fields["content"].strip()):
            continue
        entry = saved.get(row) or new_entry()
        before = _entry_fields(entry)
        values: Entry = {"keys": as_words(fields["keys"]), "content": fields["content"]}
        values |= {flag: flag in fields for flag in ("constant", "enabled")}
        changed = [name for name in values if fields.get(name) != before.get(name)]
        entries.append(entry | {name: values[name] for name in changed})
    return entries


def _set_ours(data: dict[str, Any], name: str, value: Any) -> None:
    ours = data["extensions"].pop("loadstone", None)
    ours = {key: ours[key] for key in ours if key != name} if isinstance(ours, dict) else {}
    if ours or value:
        data["extensions"]["loadstone"] = ours | ({name: value} if value else {})


def _name(form: Form, kind: str) -> str:
    if name := form["name"].strip():
        return name
    raise LoadstoneError(f"Give the {kind} a name.", "invalid_request")


def _lines(value: Any) -> str:
    """As a browser's text area gives it back."""
    return readable(value).replace("\0", "\ufffd")


def _line(value: Any) -> str:
    return _lines(value).replace("\n", " ").strip()

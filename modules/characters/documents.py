"""A card as JSON or YAML: V1 to V3, and text-generation-webui's of every age."""

import re
from dataclasses import replace
from typing import Any

from modules.characters.card import Card
from modules.characters.lorebooks import tidy_book
from modules.characters.values import (
    as_number,
    as_text,
    as_texts,
    as_words,
    bad_file,
    dig,
    plain,
)

V1_FIELDS = ("name", "description", "personality", "scenario", "first_mes", "mes_example")
V2_TEXTS = (
    "creator_notes",
    "system_prompt",
    "post_history_instructions",
    "creator",
    "character_version",
)
_LISTS = {"tags": as_words, "alternate_greetings": as_texts, "group_only_greetings": as_texts}
_LATER_FIELDS = (*V2_TEXTS, *_LISTS, "extensions", "character_book", "nickname", "assets")
# In a flat file, the first of these that has any text counts.
_OTHER_NAMES = {
    "name": ("bot", "<|bot|>", "char_name"),
    "description": ("context", "char_persona"),
    "scenario": ("world_scenario",),
    "first_mes": ("greeting", "char_greeting"),
    "mes_example": ("example_dialogue",),
    "creator_notes": ("creatorcomment",),
}
# A lorebook, and text-generation-webui's old instruction templates and its settings.yaml.
_LOOK_ALIKES = {"entries", "turn_template", "name1", "name2"}
# What TavernAI and SillyTavern add to a V1 card.
_TAVERN_FIELDS = ("avatar", "chat", "create_date", "creatorcomment", "fav", "talkativeness")
# Otherwise only a card has one of these.
MARKS = ("first_mes", "mes_example", "char_name", "char_persona", "char_greeting", "greeting")


def card_from(document: Any, name: str) -> Card | None:
    """None if it has no card's shape. `name` is for a character that has none."""
    is_labelled = str(dig(document, "spec")).lower().startswith("chara_card")
    data = dig(document, "data")
    notes: tuple[str, ...] = ()
    if (is_labelled and isinstance(data, dict)) or _is_flat_card(data):
        outer = plain(document)
        data = outer.pop("data")
    elif _is_flat_card(document):
        data, outer = _unflatten(plain(document))
        notes = tuple(
            f"It has two texts for its {field}. The one in {key} is kept, but not used."
            for field, keys in _OTHER_NAMES.items()
            for key in keys
            if outer.get(key)
        )
    elif is_labelled:
        raise bad_file("The card has no `data`, where its character should be.")
    else:
        return None
    if not any(data.get(field) for field in V1_FIELDS):
        raise bad_file("The card is empty: it has no name, description or greeting.")
    spec, version = outer.pop("spec", ""), outer.pop("spec_version", None)
    if (number := _version(spec, version)) > 3:
        outer["spec_version"] = as_text(version or number)
        notes += (f"It is a version {number} card. What is newer than 3 is kept, but not used.",)
    return tidy_card(Card(data, None, outer, notes), name)


def tidy_card(card: Card, name: str) -> Card:
    """With every field that V3 requires, each of its proper type."""
    data = plain(card.data)
    data |= {field: as_text(data.get(field)) for field in (*V1_FIELDS, *V2_TEXTS)}
    data |= {field: convert(data.get(field)) for field, convert in _LISTS.items()}
    data["name"] = data["name"] if data["name"].strip() else name
    data["extensions"] = data.get("extensions") or {}
    if not isinstance(data["extensions"], dict):
        raise bad_file("The card's `extensions` is not an object.")
    if data.get("character_book"):
        data["character_book"] = tidy_book(data["character_book"])
    note: Any = data["extensions"].get("depth_prompt")
    for holder, field in ((data, "creation_date"), (data, "modification_date"), (note, "depth")):
        if (number := as_number(dig(holder, field))) is not None:
            holder[field] = number
    return replace(card, data=data, outer=plain(card.outer))


def card_document(card: Card) -> dict[str, Any]:
    return {"spec": "chara_card_v3", "spec_version": "3.0"} | card.outer | {"data": card.data}


def own_book(card: Card) -> dict[str, Any]:
    """Of a tidy card."""
    return card.data.get("character_book") or {"extensions": {}, "entries": []}


def linked_books(card: Card) -> list[str]:
    """The ids of the separate books that were chosen for it in our editor."""
    return as_texts(dig(card.data, "extensions", "loadstone", "lorebooks"))


def _version(spec: Any, version: Any) -> int | float:
    found = re.search(r"\d+(\.\d+)?", f"{as_text(version)} {spec}")
    return (as_number(found[0]) if found else None) or 0


def _is_flat_card(document: Any) -> bool:
    if not isinstance(document, dict) or document.keys() & _LOOK_ALIKES:
        return False
    if document.keys() & set(MARKS):
        return True
    if not any(document.get(key) for key in ("name", *_OTHER_NAMES["name"])):
        return False
    has_context = isinstance(document.get("context", ()), str | None)
    if has_context or document.keys() & {"personality", "scenario"}:
        return True
    # A great many files have a name and a description.
    known = {*V1_FIELDS, *_LATER_FIELDS, *_TAVERN_FIELDS}
    return "description" in document and document.keys() <= known


def _unflatten(flat: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A card's `data`, and what is left over."""
    data: dict[str, Any] = {}
    for field in (*V1_FIELDS, *_LATER_FIELDS):
        for key in (field, *_OTHER_NAMES.get(field, ())):
            if key in flat and data.get(field) in (None, "", flat[key]):
                data[field] = flat.pop(key)
    return data, flat

"""Asks the extensions for characters."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters.card import Card
from modules.extensions.annotations import check
from modules.extensions.extension import ExtensionFailed
from modules.extensions.host import Extensions


def read_card(extensions: Extensions, data: bytes, file_name: str) -> Card | None:
    """An extension's objection to a file is raised only if no other can read it."""
    objections = []
    for extension in reversed(extensions.active):
        try:
            if card := extension.ask("read_card", _card, data=data, file_name=file_name):
                return card  # type: ignore[no-any-return]
        except ExtensionFailed as failure:
            if failure.is_refusal:
                objections.append(LoadstoneError(failure.cause, "bad_file"))
            else:
                extensions.note(failure)
    if objections:
        raise objections[0]
    return None


def offered_cards(extensions: Extensions) -> Iterator[tuple[str, Card]]:
    """With the name of the extension that offers each."""
    for name, cards in extensions.answers("characters", lambda cards: [*map(_card, cards)]):
        yield from ((name, card) for card in cards)


def _card(value: Any) -> Card:
    """A copy that can be saved and shown."""
    if not isinstance(value, Card):
        raise TypeError(f"it gave {type(value).__name__}, not a Card")
    try:
        check(value, Card, "A card")
    except LoadstoneError as error:  # which would pass for its objection to a file
        raise TypeError(error) from error
    data, outer = json.loads(json.dumps([value.data, value.outer]))
    return replace(value, data=data, outer=outer)

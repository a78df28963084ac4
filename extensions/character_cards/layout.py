"""Lays a card and its lore out. What lasts comes first, so that it stays cached."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from modules.extensions.hooks import Contribution, Settings

from . import values
from .budget import Lore
from .entries import USUAL_DEPTH, Place
from .lore import choose_lore
from .macros import Macros
from .scene import Scene

# Both can hold dialogue, so both are fenced off from the real one.
EXAMPLE = "[An example of how {char} talks. It is not part of this chat.]\n{text}\n[End of example]"
BACKGROUND = (
    "[Background that {char} knows. It is not part of this chat.]\n{text}\n[End of background]"
)

_MOVABLE = (
    Place.BEFORE_CHARACTER,
    Place.AFTER_CHARACTER,
    Place.BEFORE_EXAMPLES,
    Place.AFTER_EXAMPLES,
)


def lay_out(scene: Scene, settings: Settings) -> list[Contribution]:
    macros = Macros(scene, moves_time=settings["lore_near_end"])

    def lasting(text: str, label: str = "") -> Iterator[Contribution]:
        if text := macros.expand(text, is_lasting=True):
            yield Contribution(label + text)

    # The card is expanded before its lore, which may use the variables that the card sets.
    system = Contribution(_system_prompt(scene, macros, settings))
    description = [*lasting(scene.field("description"))]
    personality = [*lasting(scene.field("personality"), f"{scene.char}'s personality: ")]
    scenario = [*lasting(scene.field("scenario"), "Scenario: ")]
    persona = [*lasting(scene.turn.cast.persona.description, f"About {scene.user}: ")]
    if not scene.card and (persona or scene.turn.cast.names_persona):  # nothing else says so
        persona.insert(0, Contribution(f"The user's name is {scene.user}."))
    examples = [*_examples(scene, macros)]
    note = _note(scene, macros)

    lore: defaultdict[Place, list[Lore]] = defaultdict(list)
    moved: list[Lore] = []
    for each in choose_lore(scene, macros, settings):
        entry = each.entry
        moves = settings["lore_near_end"] and entry.place in _MOVABLE and not entry.is_steady
        (moved if moves else lore[entry.place]).append(each)

    def at(place: Place, depth: int | None = None) -> Iterator[Contribution]:
        with_examples = place in (Place.BEFORE_EXAMPLES, Place.AFTER_EXAMPLES)
        for each in lore[place]:
            yield Contribution(each.text, depth, optional=each.entry.is_optional or with_examples)

    parts = [
        system,
        *at(Place.BEFORE_CHARACTER),
        *at(Place.BEFORE_DESCRIPTION),
        *description,
        *at(Place.AFTER_DESCRIPTION),
        *personality,
        *at(Place.PERSONALITY),
        *scenario,
        *at(Place.SCENARIO),
        *at(Place.AFTER_CHARACTER),
        *persona,
        *at(Place.BEFORE_EXAMPLES),
        *examples,
        *at(Place.AFTER_EXAMPLES),
        *_background(scene, moved),
        Contribution("\n".join(dict.fromkeys(macros.moved)), depth=1),
        *at(Place.BEFORE_NOTE, note.depth),
        note,
        *at(Place.AFTER_NOTE, note.depth),
        *(_in_chat(each) for each in lore[Place.IN_CHAT]),
        Contribution(_last_words(scene, macros, settings), depth=0),
    ]
    return [part for part in parts if part.text]


def _system_prompt(scene: Scene, macros: Macros, settings: Settings) -> str:
    """A request's own system text takes the place of the default one."""
    usual = settings["system_prompt"] if scene.card and not scene.opening else ""
    original = scene.notes.get("original") or macros.expand(usual, is_lasting=True)
    own = scene.field("system_prompt") or "{{original}}"
    return macros.expand(own, original=original, is_lasting=True)


def _last_words(scene: Scene, macros: Macros, settings: Settings) -> str:
    original = macros.expand(settings["post_history_instructions"] if scene.card else "")
    own = scene.field("post_history_instructions") or "{{original}}"
    return macros.expand(own, original=original)


def _examples(scene: Scene, macros: Macros) -> Iterator[Contribution]:
    for block in re.split("(?i)<START>", scene.field("mes_example")):
        if text := macros.expand(block, is_lasting=True):
            yield Contribution(EXAMPLE.format(char=scene.char, text=text), optional=True)


def _note(scene: Scene, macros: Macros) -> Contribution:
    note = values.mapping(values.mapping(scene.card.get("extensions")).get("depth_prompt"))
    text = macros.expand(values.text(note.get("prompt")))
    depth = values.count(note.get("depth"), USUAL_DEPTH)
    return Contribution(text, depth, values.role(note.get("role")))


def _background(scene: Scene, lore: Sequence[Lore]) -> Iterator[Contribution]:
    for optional in (False, True):
        texts = [each.text for each in lore if each.text and each.entry.is_optional == optional]
        if texts:
            text = BACKGROUND.format(char=scene.char, text="\n\n".join(texts))
            yield Contribution(text, depth=1, optional=optional)


def _in_chat(lore: Lore) -> Contribution:
    return Contribution(lore.text, lore.entry.depth, lore.entry.role, lore.entry.is_optional)

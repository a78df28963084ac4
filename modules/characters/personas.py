"""Who the user is in a chat."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters.card import Persona
from modules.characters.choices import Choices
from modules.characters.folder import Folder, by_name, find
from modules.characters.values import as_text, bad_file, dig, plain, readable


class Personas:
    def __init__(self, folder: Path, choices: Choices) -> None:
        self._folder, self._choices = Folder(folder, _persona), choices

    def all(self) -> dict[str, Persona]:
        return self._folder.summaries()

    def names(self) -> dict[str, str]:
        return by_name({id: each.name for id, each in self.all().items()})

    def problems(self) -> list[str]:
        return self._folder.problems()

    def get(self, wanted: str | None) -> Persona:
        """With None, the default one. "User" needs no file."""
        personas = self.all()
        if not wanted:
            return personas.get(self.default, Persona())
        names = {id: each.name for id, each in personas.items()}
        unclaimed = {"user"} - {name.casefold() for pair in names.items() for name in pair}
        if wanted.casefold() in unclaimed:
            return Persona()
        return personas[find(names, wanted, "persona")]

    def holding(self, persona: Persona) -> str | None:
        return next((id for id, each in self.all().items() if each == persona), None)

    def save(self, id: str, persona: Persona) -> str:
        """Gives the id, which is a new one if nobody has this one."""
        if not persona.name.strip():
            raise LoadstoneError("Give the persona a name.", "invalid_request")
        if not self._folder.file(id):
            return self._folder.add(persona.name, asdict(persona))
        self._folder.write(id, asdict(persona))
        return id

    def delete(self, id: str) -> None:
        self._folder.delete(id)
        if self.default == id:
            self.set_default("")

    @property
    def default(self) -> str:
        return as_text(self._choices.get("default_persona"))

    def set_default(self, id: str) -> None:
        self._choices.change("default_persona", lambda _: id)


def tgw_persona(document: Any, name: str) -> Persona | None:
    return (
        _persona(document, name) if isinstance(document, dict) and "user_bio" in document else None
    )


def tavern_personas(settings: Any) -> list[Persona]:
    """Those in SillyTavern's settings.json, which knows each by the name of its picture."""
    names, texts = (dig(settings, "power_user", k) for k in ("personas", "persona_descriptions"))
    personas = [
        Persona(readable(name).strip() or "User", readable(dig(texts, picture, "description")))
        for picture, name in (names.items() if isinstance(names, dict) else ())
    ]
    return [each for each in personas if each != Persona()]


def _persona(document: Any, name: str) -> Persona:
    if not isinstance(fields := plain(document), dict):
        raise bad_file("It is not a persona.")
    description = readable(fields.get("description") or fields.get("user_bio"))
    return Persona(readable(fields.get("name")).strip() or name, description)

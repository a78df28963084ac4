"""Edits a persona, and chooses the default one."""

import gradio as gr

from modules.characters.card import Persona
from modules.characters.editing import Form
from modules.characters.gallery import Gallery
from modules.ui.panel import Content, content, macros


class PersonaEditor:
    def __init__(self, gallery: Gallery) -> None:
        self._personas = gallery.users

    def act(self, action: str, event: gr.EventData, form: Form) -> Content | None:
        """None goes back to the list."""
        personas, id = self._personas, event.subject
        if action == "open":
            persona = personas.get(id) if id else Persona("")
            return content([macros("editors").persona(id, persona)], fresh=True, reveal=True)
        if action == "save":
            is_first = not personas.all()
            id = personas.save(form["id"], Persona(form["name"].strip(), form["description"]))
            if is_first:
                personas.set_default(id)
        elif action == "delete":
            personas.delete(id)
        else:
            personas.set_default(id)
        return None

"""The Presets tab. The form on the page holds the unsaved edits, and comes with every event."""

import html
from dataclasses import replace
from typing import Any

import gradio as gr

from modules.chat.presets.imports import unused_notes
from modules.chat.presets.preset import Preset
from modules.services import Services
from modules.ui.panel import (
    QUIET,
    Content,
    content,
    errors_shown,
    macros,
    offer_file,
    on_opening,
    panel,
    uploaded,
)
from modules.ui.preset_form import (
    NAME,
    OPENED,
    Draft,
    Form,
    draft_of,
    settings_that_are_lacking,
    settings_that_are_off,
)


class PresetsTab:
    def __init__(self, services: Services) -> None:
        self._services, self._presets = services, services.presets
        with gr.Column(elem_classes="sheet"):
            self._view = panel("presets")

    def connect(self, tab: gr.Tab) -> None:
        on_opening(tab, self._show, [self._view], "loadstonePresets.form()")
        self._view.click(self._act, None, self._view, **QUIET)

    def _show(self, form: Form) -> list[Content]:
        """The model, the extensions or the files may have changed meanwhile."""
        return [self._draw(self._draft(form), fresh=True)]

    def _act(self, event: gr.EventData) -> Any:
        with errors_shown():
            return self._answer(event, self._draft(event.form)) | {"request": event.request}
        return gr.skip()

    def _answer(self, event: gr.EventData, draft: Draft) -> Content:
        presets, name = self._presets, draft.saved.name
        match event.action:
            case "open":
                return self._open(event.subject)
            case "revert":
                return self._open(name)
            case "save":
                preset = draft.preset()
                if preset.name != name:
                    preset = replace(preset, name=presets.rename(name, preset.name))
                presets.save(preset)
                return self._open(preset.name, "Saved")
            case "add":
                preset = draft.preset()
                if preset.name == name:
                    preset = replace(preset, name=presets.free_name(name))
                return self._open(presets.add(preset), "Saved as new")
            case "delete":
                presets.delete(name)
                return self._open(presets.default)
            case "default":
                presets.set_default(name)
            case "export":
                shown = draft.preset() if draft.is_unsaved else draft.saved
                return self._draw(draft, download=offer_file(f"{name}.yaml", shown.as_yaml()))
            case "import":
                return self._import(event, draft)
        return self._draw(draft, partial=True)  # an import's report stays, or the form would jump

    def _import(self, event: gr.EventData, draft: Draft) -> Content:
        outcome = self._services.importer.import_files(uploaded(event))
        added = [
            each.name for each in outcome.imported + outcome.already_here if each.kind == "preset"
        ]
        if added and not draft.is_unsaved:
            draft = self._draft({OPENED: added[0]})
        report = macros("presets").report(outcome)
        return self._draw(draft, report, fresh=True)

    def _open(self, name: str, news: str = "") -> Content:
        if news:
            gr.Info(html.escape(name), title=news, duration=3)
        return self._draw(self._draft({OPENED: name}), fresh=True)

    def _draft(self, form: Form) -> Draft:
        presets, loaded = self._presets, self._services.manager.status.loaded
        locked = self._locked()
        opened = form.get(OPENED) or (locked.name if locked else presets.default)
        if locked and opened == locked.name:
            saved = locked
        elif presets.current_name(opened) or NAME not in form:
            saved = presets.get(presets.current_name(opened), loaded.model if loaded else None)
        else:  # deleted elsewhere; the edits can still be saved as a new one
            saved = Preset(opened)
        extensions = self._services.extensions
        draft = draft_of(saved, form, presets.settings, settings_that_are_off(extensions))
        return draft.without(settings_that_are_lacking(loaded, extensions))

    def _locked(self) -> Preset | None:
        """The values of the model's lock, under a name that no preset has."""
        if not (hold := self._services.manager.own_hold):
            return None
        values, settings = vars(hold.sampling) | hold.sampling.extra, self._presets.settings
        changed = {k: v for k, v in values.items() if k in settings and v != settings[k].default}
        about = "The lock's values, in place of the default."
        return Preset(self._presets.free_name(hold.name), changed, about, is_ours=True)

    def _draw(self, draft: Draft, report: str = "", **facts: Any) -> Content:
        presets, draw = self._presets, macros("presets")
        saved, default, locked = draft.saved, presets.default, self._locked()
        listing = draw.listing([*filter(None, [locked]), *presets.all()], default, locked, draft)
        if saved.is_ours and draft.name == saved.name:
            draft = replace(draft, name=presets.free_name(f"{saved.name} copy"))
        off = settings_that_are_off(self._services.extensions)
        remarks = [*saved.notes, *unused_notes(saved)]
        editor = draw.editor(draft, remarks, saved.name == default, saved == locked, off)
        return content([listing, editor, *([report] if report else [])], **facts)

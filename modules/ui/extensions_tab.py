"""The Extensions tab, and what extensions add to the page: tabs, styles and scripts."""

from typing import Any

import gradio as gr

from modules.extensions.annotations import as_text
from modules.extensions.extension import START_UP_HOOKS, Extension, ExtensionFailed
from modules.extensions.host import Extensions
from modules.ui.extension_events import build_tab
from modules.ui.panel import QUIET, Content, content, errors_shown, macros, panel


class ExtensionsTab:
    def __init__(self, extensions: Extensions) -> None:
        self._extensions = extensions
        self._tabs: dict[str, str] = {}  # elements' ids, by extension
        self._started = {each for each in extensions.active if each.hooks & START_UP_HOOKS}
        with gr.Column(elem_classes="sheet narrow"):
            self._list = panel("extensions")

    def add_their_tabs(self) -> None:
        for extension in self._extensions.active:
            if "tab" in extension.hooks:
                self._tabs[extension.name] = f"extension-tab-{len(self._tabs)}"
                with gr.Tab(extension.title, elem_id=self._tabs[extension.name]):
                    self._fill_tab(extension)

    def add_their_assets(self) -> None:
        """Outside the tabs, since Gradio mounts a tab only once it is opened."""
        self._assets = panel("extension-assets")

    def connect(self, page: gr.Blocks, tab: gr.Tab) -> None:
        page.load(self._additions, None, self._assets, **QUIET)
        tab.select(self._draw, None, self._list, **QUIET)
        self._list.click(self._act, None, [self._list, self._assets], **QUIET)
        self._assets.click(self._note_script_fault, **QUIET)

    def _fill_tab(self, extension: Extension) -> None:
        with gr.Column(elem_classes="sheet"):
            try:
                build_tab(extension, self._extensions)
            except ExtensionFailed as failure:
                self._extensions.note(failure)
                panel("", value=content([macros("parts").problem(str(failure))]))

    def _act(self, event: gr.EventData) -> tuple[Content, Content]:
        extensions, name = self._extensions, event.subject
        with errors_shown():
            match event.action:
                case "on" | "off":
                    extensions.enable(name, event.action == "on")
                case "up" | "down":
                    extensions.move(name, -1 if event.action == "up" else 1)
                case "reload":
                    extensions.reload()
                    gr.Info("The extensions were read again.", title="Done", duration=3)
                case "save":
                    extensions.configure(name, self._typed(name, event.form))
                    # Not as the title, which Gradio drops when two notices show at once.
                    gr.Info("Settings saved, for the next reply.", title="Done", duration=3)
        return self._draw(), self._additions()

    def _typed(self, name: str, form: dict[str, str]) -> dict[str, Any]:
        """A box that is not ticked is absent from a form."""
        values: dict[str, Any] = {}
        for key, setting in self._extensions.named(name).manifest.settings.items():
            text = form.get(key, "off" if setting.kind is bool else "")
            values[key] = text.splitlines() if setting.kind is tuple else text
        return values

    def _note_script_fault(self, event: gr.EventData) -> None:
        name, cause = event.subject
        self._extensions.note(ExtensionFailed(name, f"Its script: {cause[:400]}"))

    def _additions(self) -> Content:
        extensions = self._extensions
        css = [text for _, text in extensions.answers("css", as_text)]
        off = [id_ for name, id_ in self._tabs.items() if not extensions.is_enabled(name)]
        css += [f"#{id_}-button {{ display: none !important; }}" for id_ in off]
        return content([], extras={"css": css, "js": dict(extensions.answers("js", as_text))})

    def _draw(self) -> Content:
        extensions, draw = self._extensions, macros("extensions")
        active, everyone = extensions.active, extensions.all

        def card(each: Extension) -> str:
            is_new = each in active and each not in self._started
            needs_restart = is_new and bool(each.hooks & START_UP_HOOKS)
            place = each is everyone[0], each is everyone[-1]
            return str(
                draw.extension(each, extensions.is_enabled(each.name), needs_restart, *place)
            )

        return content([draw.heading(extensions.folder), *map(card, everyone)])

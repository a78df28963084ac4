"""The Download tab: find a model, see whether it will run here, and queue it."""

import os
from typing import Any

import gradio as gr

from modules.library.address import Address, parse_address
from modules.library.offers import list_offers
from modules.services import Services
from modules.serving.outlook import outlook_of
from modules.ui.failures import EXPECTED, explain
from modules.ui.frame.regions import Region, View, region_panel
from modules.ui.panel import QUIET, Content, content, errors_shown, macros, on_opening, panel


class DownloadTab:
    def __init__(self, services: Services) -> None:
        self._services, self._downloads = services, services.downloads
        self.regions = {"downloads": Region(self._draw_queue)}
        with gr.Column(elem_classes=["sheet", "narrow"]):
            self._finder = panel("finder", value=content([macros("downloads").finder()]))
            self._found = panel("found")
            region_panel("downloads", self._act_on_queue)
            self._token = panel("token")

    def connect(self, tab: gr.Tab) -> None:
        on_opening(tab, lambda _: [self._draw_token()], [self._token])
        gr.on([self._finder.click, self._found.click], self._act, None, self._found, **QUIET)
        self._token.click(self._set_token, None, self._token, **QUIET)

    def _draw_queue(self, _: View) -> list[str]:
        return [*map(macros("downloads").download, self._downloads.all())]

    def _find(self, text: str) -> Any:
        draw, text, hub = macros("downloads"), text.strip(), self._services.own_models.hub
        yield content([draw.waiting()])
        try:
            if text and "/" not in text:
                yield content([draw.results(text, hub.search(text))])
                return
            address = parse_address(text)
            offers, advisor = list_offers(hub, address), self._services.advisor
            hardware = self._services.manager.hardware_for_next_load()
            rows = [(offer, *outlook_of(offer, advisor, hardware)) for offer in offers]
            yield content([draw.offers(address.repo, rows)])
        except EXPECTED as error:
            yield content([draw.failure(explain(error))])

    def _act(self, event: gr.EventData) -> Any:
        if event.action == "look":
            yield from self._find(event.subject or event.form["wanted"])
            return
        with errors_shown():
            self._downloads.start(Address.from_key(event.subject))
            gr.Info("The download is in the queue below.", duration=3, title="Done")
        yield gr.skip()

    def _act_on_queue(self, event: gr.EventData) -> None:
        downloads, address = self._downloads, Address.from_key(event.subject)
        actions = {"pause": downloads.pause, "resume": downloads.start, "cancel": downloads.cancel}
        with errors_shown():
            if action := actions.get(event.action):
                action(address)
            for download in downloads.all():
                if download.address == address and download.path:
                    if event.action == "load":
                        self._services.load_path(download.path)
                    elif event.action == "delete":
                        self._services.delete_model(download.path)

    def _set_token(self, event: gr.EventData) -> Content:
        with errors_shown():
            self._services.own_models.set_token(
                event.form["token"] if event.action == "save" else ""
            )
        return self._draw_token()

    def _draw_token(self) -> Content:
        has_token = self._services.own_models.has_token
        return content([macros("downloads").token(has_token, "HF_TOKEN" in os.environ)], fresh=True)

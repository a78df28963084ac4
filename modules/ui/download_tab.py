"""The Download tab."""

from typing import Any

import gradio as gr

from modules.library.address import Address, parse_address
from modules.services import Services
from modules.ui.panel import QUIET, Content, content, errors_shown, macros, panel


class DownloadTab:
    def __init__(self, services: Services) -> None:
        self._services = services
        with gr.Column(elem_classes=["sheet", "narrow"]):
            with gr.Column(elem_classes="card"):
                gr.Markdown(
                    "## Download from Hugging Face\n"
                    "Give a model's id, `id:branch`, or the address of its page or of a GGUF file."
                )
                with gr.Row(elem_id="download-form"):
                    self._address = gr.Textbox(
                        label="Model to download",
                        show_label=False,
                        placeholder="HuggingFaceTB/SmolLM2-360M-Instruct",
                        max_lines=1,
                        container=False,
                    )
                    self._button = gr.Button("Download", variant="primary", scale=0)
            self.downloads = panel("downloads")

    def connect(self) -> None:
        outputs = [self._address, self.downloads]
        gr.on(
            [self._address.submit, self._button.click], self._start, self._address, outputs, **QUIET
        )
        self.downloads.click(self._act, None, self.downloads, **QUIET)

    def refresh(self) -> Content:
        return content(map(macros("downloads").download, self._services.downloads.all()))

    def _start(self, text: str | None) -> tuple[Any, Content]:
        draft = gr.skip()
        with errors_shown():
            self._services.downloads.start(parse_address(text or ""))
            draft = gr.update(value="")
        return draft, self.refresh()

    def _act(self, event: gr.EventData) -> Content:
        downloads = self._services.downloads
        address = Address(*event.subject.split(":", 2))
        with errors_shown():
            if event.action == "cancel":
                downloads.cancel(address)
            elif event.action == "resume":
                downloads.start(address)
            else:
                for download in downloads.all():
                    if download.address == address and download.path:
                        self._services.load_path(download.path)
        return self.refresh()

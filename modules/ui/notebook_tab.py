"""The Notebook tab."""

import gradio as gr

from modules.services import Services


class NotebookTab:
    def __init__(self, services: Services) -> None:
        self._services = services

    def connect(self, tab: gr.Tab) -> None:
        pass

"""The Characters tab."""

import gradio as gr

from modules.services import Services


class CharactersTab:
    def __init__(self, services: Services) -> None:
        self._services = services

    def connect(self, tab: gr.Tab) -> None:
        pass

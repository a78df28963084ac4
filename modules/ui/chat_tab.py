"""The Chat tab's column. Its scripts fill it from `conversation/routes.py`."""

import gradio as gr

from modules.ui.panel import macros


def add_conversation() -> None:
    gr.HTML(
        html_template=str(macros("chat").column()),
        js_on_load="loadstoneConversation.mount()",
        apply_default_css=False,
        elem_id="conversation",
    )

"""Puts the tabs together and mounts them on the web app."""

import os
from typing import Any

import gradio as gr
from fastapi import FastAPI

from modules.services import Services
from modules.ui.characters_tab import CharactersTab
from modules.ui.chat_tab import add_conversation
from modules.ui.conversation.routes import conversation_routes
from modules.ui.download_tab import DownloadTab
from modules.ui.extensions_tab import ExtensionsTab
from modules.ui.loaders_tab import LoadersTab
from modules.ui.models_tab import ModelsTab
from modules.ui.notebook_tab import NotebookTab
from modules.ui.panel import FOLDER, QUIET, content, macros, panel
from modules.ui.presets_tab import PresetsTab

REFRESH_SECONDS = 0.5
STATIC = FOLDER / "static"


def mount_page(app: FastAPI, services: Services, scratch: str, telemetry: Any) -> None:
    os.environ.update(GRADIO_TEMP_DIR=scratch, GRADIO_ANALYTICS_ENABLED="False")
    theme = gr.themes.Base(
        primary_hue="teal",
        neutral_hue="zinc",
        radius_size="lg",
        font=["system-ui", "sans-serif"],  # the default is fetched from Google
        font_mono=["ui-monospace", "monospace"],
    ).set(  # the theme's own greys are too faint to read
        block_info_text_color="*neutral_500",
        block_title_text_color="*body_text_color",
        input_placeholder_color="*neutral_500",
        input_placeholder_color_dark="*neutral_400",
        input_background_fill="*neutral_50",
        input_background_fill_dark="*neutral_800",
    )
    app.include_router(conversation_routes(services))
    gr.mount_gradio_app(
        app,
        _build(services),
        "/",
        theme=theme,
        css_paths=sorted(STATIC.glob("*.css")),
        head="".join(f"<script>{file.read_text('utf-8')}</script>" for file in STATIC.glob("*.js")),
        favicon_path=str(STATIC / "icon.svg"),
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        app_kwargs={"openapi_url": None, "telemetry": telemetry},
    )


def _build(services: Services) -> gr.Blocks:
    page = gr.Blocks(title="Loadstone", analytics_enabled=False, fill_width=True, fill_height=True)
    with page:
        status = panel("status")
        with gr.Tabs(elem_id="tabs", overflow_behavior="wrap"):
            with gr.Tab("Chat"), gr.Column(elem_id="chat"):
                add_conversation()
            with gr.Tab("Notebook") as notebook_tab:
                notebook = NotebookTab(services)
            with gr.Tab("Characters") as characters_tab:
                characters = CharactersTab(services)
            with gr.Tab("Presets") as presets_tab:
                presets = PresetsTab(services)
            with gr.Tab("Models") as models_tab:
                models = ModelsTab(services)
            with gr.Tab("Download") as download_tab:
                download = DownloadTab(services)
            with gr.Tab("Loaders") as loaders_tab:
                loaders = LoadersTab(services)
            with gr.Tab("Extensions") as extensions_tab:
                extensions = ExtensionsTab(services.extensions)
            extensions.add_their_tabs()
        extensions.add_their_assets()
        notebook.connect(notebook_tab)
        characters.connect(characters_tab)
        presets.connect(presets_tab)
        models.connect(models_tab)
        download.connect(download_tab)
        loaders.connect(loaders_tab)
        extensions.connect(page, extensions_tab)

        def refresh(tab: str) -> tuple[Any, ...]:
            pill = content([macros("models").pill(services.manager.status)])
            shelves = loaders.refresh() if tab == loaders_tab.label else gr.skip()  # reads the disk
            return pill, models.refresh(), download.refresh(), shelves

        gr.on(
            [page.load, gr.Timer(REFRESH_SECONDS).tick],
            refresh,
            [gr.Textbox(visible=False)],
            [status, models.current, download.queue, loaders.loaders],
            js="() => [loadstone.tab()]",
            queue=False,
            **QUIET | {"trigger_mode": "once"},
        )
    page.queue(default_concurrency_limit=None)  # or one streaming reply would hold up the next
    return page

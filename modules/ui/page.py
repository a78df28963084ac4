"""Puts the tabs together inside the frame, and mounts them on the web app."""

import os
from pathlib import Path
from typing import Any

import gradio as gr
from fastapi import FastAPI

from modules.services import Services
from modules.ui.benchmarks_tab import BenchmarksTab
from modules.ui.characters_tab import CharactersTab
from modules.ui.chat_tab import add_conversation
from modules.ui.conversation.routes import conversation_routes
from modules.ui.download_tab import DownloadTab
from modules.ui.extensions_tab import ExtensionsTab
from modules.ui.failures import explain_events
from modules.ui.frame.regions import Regions
from modules.ui.frame.routes import frame_routes
from modules.ui.frame.window import EarlyHead, KeptAssets, window_routes
from modules.ui.intake import Intake
from modules.ui.loaders_tab import LoadersTab
from modules.ui.models_tab import ModelsTab
from modules.ui.notebook_tab import add_notebook, notebook_routes
from modules.ui.panel import FOLDER, macros
from modules.ui.presets_tab import PresetsTab

STATIC = FOLDER / "static"
EARLY = ("theme.css", "kept.js", "theme.js", "loading_timer.js")  # before Gradio starts
MOST_WAITING_EVENTS = 1000
TAB_ICONS = {
    "Chat": "chat",
    "Notebook": "book",
    "Characters": "person",
    "Presets": "sliders",
    "Models": "box",
    "Download": "download",
    "Loaders": "chip",
    "Benchmarks": "chart",
    "Extensions": "puzzle",
}


def mount_page(app: FastAPI, services: Services, scratch: str, telemetry: Any) -> None:
    os.environ.update(GRADIO_TEMP_DIR=scratch, GRADIO_ANALYTICS_ENABLED="False")
    # Or one slow event would hold up the next. `Blocks.queue` would build a whole app to say so.
    os.environ["GRADIO_DEFAULT_CONCURRENCY_LIMIT"] = "none"
    theme = gr.themes.Base(
        primary_hue="teal",
        neutral_hue="zinc",
        radius_size="lg",
        font=["system-ui", "sans-serif"],  # the default is fetched from Google
        font_mono=["ui-monospace", "monospace"],
    )
    page, regions = _build(services)
    app.include_router(conversation_routes(services))
    app.include_router(notebook_routes(services))
    app.include_router(frame_routes(services, regions))
    app.include_router(window_routes())
    app.add_middleware(EarlyHead, head="".join(_inline(STATIC / name) for name in EARLY))
    app.add_middleware(KeptAssets)
    app.add_middleware(Intake)
    icons = {f"#{_tab_id(name)}-button": icon for name, icon in TAB_ICONS.items()}
    gr.mount_gradio_app(
        app,
        page,
        "/",
        theme=theme,
        css=str(macros("frame").tab_styles({"#frame": "window"} | icons)),
        css_paths=_late_files(".css"),
        head="".join(map(_inline, _late_files(".js"))),
        favicon_path=str(STATIC / "icon.svg"),
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        app_kwargs={"openapi_url": None, "telemetry": telemetry},
    )


def _build(services: Services) -> tuple[gr.Blocks, Regions]:
    page = gr.Blocks(title="Loadstone", analytics_enabled=False, fill_width=True, fill_height=True)
    with page:
        with gr.Column(elem_id="frame"):
            gr.HTML(
                html_template=str(macros("frame").frame()),
                js_on_load="loadstoneLoadingTimer.stop(); loadstoneFrame.mount()",
                apply_default_css=False,
                elem_id="surround",
            )
            with gr.Tabs(elem_id="tabs", overflow_behavior="wrap"):
                with _tab("Chat"):
                    add_conversation()
                with _tab("Notebook"):
                    add_notebook()
                with _tab("Characters") as tab:
                    CharactersTab(services).connect(tab)
                with _tab("Presets") as tab:
                    PresetsTab(services).connect(tab)
                with _tab("Models") as tab:
                    (models := ModelsTab(services)).connect(tab)
                with _tab("Download") as tab:
                    (download := DownloadTab(services)).connect(tab)
                with _tab("Loaders") as tab:
                    (loaders := LoadersTab(services)).connect(tab)
                with _tab("Benchmarks") as tab:
                    (benchmarks := BenchmarksTab(services)).connect(tab)
                with _tab("Extensions") as tab:
                    extensions = ExtensionsTab(services.extensions)
                extensions.add_their_tabs()
        extensions.add_their_assets()
        extensions.connect(page, tab)
    explain_events(page)
    # An idle queue looks for work a thousand times a second, and has no setting for that.
    page._queue.sleep_when_free, page._queue.progress_update_sleep_when_free = 0.03, 0.1
    page._queue.max_size = MOST_WAITING_EVENTS
    return page, {**models.regions, **download.regions, **loaders.regions, **benchmarks.regions}


def _tab(name: str) -> gr.Tab:
    return gr.Tab(name, elem_id=_tab_id(name))


def _tab_id(name: str) -> str:
    return f"{name.lower()}-tab"


def _late_files(suffix: str) -> list[Path]:
    return sorted(file for file in STATIC.rglob(f"*{suffix}") if file.name not in EARLY)


def _inline(file: Path) -> str:
    tag = "script" if file.suffix == ".js" else "style"
    return f"<{tag}>{file.read_text('utf-8')}</{tag}>"

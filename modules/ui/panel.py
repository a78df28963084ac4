"""A region of the page that the server draws from the templates, and whose buttons call back.

Gradio's own HTML component evaluates its value as JavaScript, and its Chatbot redraws every
message for each token. A panel's template is fixed, and only the parts that changed are redrawn.
"""

import base64
import functools
import html
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr
import jinja2
from markupsafe import Markup

from modules.progress import format_size
from modules.ui.failures import EXPECTED, TITLE, explain
from modules.ui.markdown import render_markdown

FOLDER = Path(__file__).parent
Content = dict[str, Any]

# For every event: no spinner over the page, no public endpoint, and no waiting for another.
QUIET: dict[str, Any] = {
    "show_progress": "hidden",
    "api_visibility": "private",
    "trigger_mode": "multiple",
}


def panel(name: str, **options: Any) -> gr.HTML:
    return gr.HTML(
        html_template='<div class="panel"></div>',
        js_on_load="loadstone.mountPanel(element, props, trigger, watch)",
        apply_default_css=False,
        elem_id=name,
        **options,
    )


def content(parts: Iterable[str], **facts: Any) -> Content:
    """A panel's value. The time lets the page ignore one that arrives after a newer.

    An answer that names its `request` is ordered by that instead.
    `fresh` overwrites what the user typed in it, `partial` keeps the parts beyond these, and
    `reveal` scrolls to it. `download` is a result of `offer_file`. One that is `unasked` neither
    closes an open form nor outdates the answer to a click.
    """
    return {"parts": [str(part) for part in parts], "drawn_at": time.time(), **facts}


def on_opening(
    tab: gr.Tab, draw: Callable[[Any], Iterable[Any]], panels: list[gr.HTML], form: str = "null"
) -> None:
    """Redraws the panels each time, except one that the user has clicked or typed in meanwhile.

    `form` is JavaScript, whose value `draw` is given. This must be the tab's first event, since
    Gradio starts each only once the one before has been sent.
    """

    def answer(asked: dict[str, Any]) -> dict[gr.HTML, Any]:
        as_of = {"as_of": asked["request"]}
        values = (each | as_of if "parts" in each else each for each in draw(asked["form"]))
        return dict(zip(panels, values, strict=True))

    ask = f"() => ({{ request: loadstone.lastRequest(), form: {form} }})"
    tab.select(answer, gr.JSON(visible=False), panels, js=ask, **QUIET)


def offer_file(name: str, data: bytes) -> dict[str, str]:
    """The browser saves it. Files travel inside events, since the guard refuses Gradio's routes."""
    return {"name": name, "data": base64.b64encode(data).decode()}


def uploaded(event: gr.EventData) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file that was chosen with the `upload` macro."""
    for file in event.files:
        if file["data"] is None:
            _warn(f"{file['name']} is too large, or cannot be read.")
        else:
            yield file["name"], base64.b64decode(file["data"])


@functools.cache
def macros(name: str) -> Any:
    return _templates().get_template(f"{name}.html").module


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER / "templates"),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(markdown=render_markdown, size=format_size, grouped="{:,}".format)
    environment.filters.update(code=_with_code, repeated=_repeated)
    return environment


def _repeated(texts: Iterable[str]) -> set[str]:
    return {text for text, count in Counter(texts).items() if count > 1}


def _with_code(text: str) -> Markup:
    """Our messages put commands in backquotes."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", html.escape(text)))


@contextmanager
def errors_shown() -> Iterator[None]:
    """Shows our error, or the disk's, as a toast, and goes on after the block."""
    try:
        yield
    except EXPECTED as error:
        _warn(explain(error))


def _warn(text: str) -> None:
    gr.Warning(html.escape(text), title=TITLE)  # takes HTML

"""The Notebook tab. Its page reports what was typed and done, and is told how things stand."""

from dataclasses import dataclass
from typing import Any

import gradio as gr
from fastapi import APIRouter

from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Render
from loaders.settings import Setting
from modules.characters.tokens import estimate
from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.chat.completions import Completion
from modules.chat.notebooks import UNTITLED, Notebook
from modules.services import Services
from modules.ui.panel import macros

LENGTH = Setting(int, "The most tokens to add.", 1)
USUAL_LENGTH = 200
_ENDINGS = {
    "stop": "the model ended the text",
    "length": "reached the length",
    "cancelled": "stopped",
}


@dataclass
class Visit:
    name: str = ""
    version: str = ""  # of the text that the page was last given
    text: str | None = None  # if it has been edited since
    action: str = ""
    subject: str = ""
    preset: str = ""
    length: str = ""


def add_notebook() -> None:
    gr.HTML(
        html_template=str(macros("notebook").notebook(USUAL_LENGTH)),
        js_on_load="loadstoneNotebook.mount(element)",
        apply_default_css=False,
        elem_id="notebook",
    )


def notebook_routes(services: Services) -> APIRouter:
    router = APIRouter(prefix="/notebook")

    @router.post("/visit")
    def visit(asked: Visit) -> dict[str, Any]:
        return _answer(services, asked)

    @router.post("/count")
    def count(asked: Visit) -> dict[str, str]:
        """Apart, since a busy model may keep it waiting."""
        try:
            return {"tokens": _count(services, asked.name)}
        except LoadstoneError:
            return {"tokens": ""}

    return router


def _answer(services: Services, visit: Visit) -> dict[str, Any]:
    answer: dict[str, Any] = {}
    name, version = visit.name, visit.version
    try:
        if visit.text is not None:
            name = services.completions.edit(name, visit.text, version).name
            version = Notebook(name, visit.text).version
            if visit.name and name != visit.name:
                answer["notice"] = (
                    f"{visit.name} was changed elsewhere while you wrote, so your text has been "
                    f"saved as {name}. Nothing was overwritten."
                )
    except LoadstoneError as error:
        return {"unsaved": str(error)}
    try:
        name = _perform(services, visit, name, version)
    except LoadstoneError as error:
        answer["notice"] = str(error)
    return answer | _state(services, name, version)


def _perform(services: Services, visit: Visit, name: str, version: str) -> str:
    """Returns the notebook to show."""
    completions = services.completions
    if not name and visit.action in ("generate", "rename"):
        name, version = services.notebooks.add(UNTITLED), Notebook("", "").version
    match visit.action:
        case "open":
            return visit.subject
        case "new":
            return services.notebooks.add(UNTITLED)
        case "rename":
            return completions.rename(name, visit.subject)
        case "delete":
            completions.delete(name, version)
        case "generate" | "retry":
            values = {"max_tokens": LENGTH.parse("The length", visit.length or USUAL_LENGTH)}
            preset = None if visit.preset in _lock_names(services) else visit.preset
            ask = Ask("notebook", (), Setup(preset=preset or None), values)
            completions.start(name, version, ask, again=visit.action == "retry")
        case "stop":
            completions.stop(name)
        case "undo":
            completions.undo(name, version)
    return name


def _state(services: Services, name: str, known_version: str) -> dict[str, Any]:
    names, status = services.notebooks.names(), services.manager.status
    name = name if name in names else next(iter(names), "")
    try:
        notebook, last = services.completions.look(name) if name else (Notebook("", ""), None)
        version, problem = notebook.version, last.problem if last else ""
    except LoadstoneError as error:  # with no version, the page lets nobody type over it
        notebook, last, version, problem = Notebook(name, ""), None, "", str(error)
    return {
        "name": name,
        "names": names,
        "presets": [*_lock_names(services), *services.presets.names()],
        "model": status.model.name if status.state in ("ready", "idle") and status.model else "",
        "version": version,
        "text": None if version == known_version else notebook.text,
        "added": last.added if last else "",
        "running": bool(last and last.is_running),
        "summary": _summary(last) if last else "",
        "notes": last.notes if last else [],
        "problem": problem,
    }


def _lock_names(services: Services) -> list[str]:
    """A locked model's lock is offered first, in place of the default preset."""
    return [hold.name] if (hold := services.manager.own_hold) else []


def _summary(completion: Completion) -> str:
    if completion.is_running:
        return "Writing…" if completion.cancel else "Waiting for the model…"
    if not (done := completion.done):
        return ""
    if done.finish_reason == "stop" and done.completion_tokens == 1:
        return "The model took the text as finished. Start a new sentence for it to go on from."
    speed = f"{done.tokens_per_second:.1f} tokens/s"
    return f"Added {done.completion_tokens:,} tokens · {speed} · {_ENDINGS[done.finish_reason]}"


def _count(services: Services, name: str) -> str:
    status = services.manager.status
    if status.state != "ready" or not status.loaded:
        return ""
    backend, text = status.loaded.backend, services.notebooks.read(name).text
    room = f"of {backend.capabilities.context:,} tokens"
    if served := status.loaded.model.facts.served:  # which gets no text until it is asked to write
        return f"About {estimate([text])[0]:,} {room} · sent to {served.hosts}"
    tokens = backend.render(Render(Generate((), text=text))).prompt_tokens if text else 0
    return f"{tokens:,} {room}"

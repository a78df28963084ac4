"""The Chat tab. The page holds only its place in a chat; the messages come from the store."""

import asyncio
import json
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any

import gradio as gr

from modules.chat.chats import Setup
from modules.library.address import Address
from modules.services import Services
from modules.ui.drawn_replies import DrawnReplies
from modules.ui.panel import QUIET, Content, content, errors_shown, macros, panel

WINDOW = 40
CHAT_LIST_LIMIT = 500
FRAME_SECONDS = 1 / 15
STARTER = Address("HuggingFaceTB/SmolLM2-360M-Instruct")


@dataclass
class Place:
    chat: str = ""
    last: int | None = None  # the last message on show
    window: int = WINDOW
    stamp: int = 0  # of what is on show
    request: int = 0  # the page's count of them

    @classmethod
    def parse(cls, text: str) -> "Place":
        return cls(**json.loads(text or "{}"))


class ChatTab:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._conversations = services.conversations
        self._drawn = DrawnReplies(services.extensions)
        self.place = gr.Textbox(visible=False)
        with gr.Row(elem_id="chat"):
            with gr.Column(elem_id="sidebar", scale=0):
                self.chats = panel("chats")
            with gr.Column(elem_id="conversation"):
                self.bar = panel("setup")
                self.notice = panel("notice")
                self.transcript = panel("transcript")
                with gr.Row(elem_id="composer"):
                    self._composer = gr.Textbox(
                        label="Message",
                        show_label=False,
                        placeholder="Write a message",
                        max_lines=8,
                        autofocus=True,
                        container=False,
                        html_attributes=gr.InputHTMLAttributes(autocomplete="off"),
                    )
                    self._send_button = gr.Button(
                        "Send", variant="primary", elem_id="send", scale=0
                    )
                    self._stop_button = gr.Button("Stop", elem_id="stop", scale=0)

    def connect(self, page: gr.Blocks) -> None:
        views = [self.transcript, self.chats, self.bar]
        at_place = {"js": "() => loadstone.place()", **QUIET}
        page.load(self._open, self.place, views, **at_place)
        restore = "(text) => text || loadstoneDraft.saved() || ''"
        page.load(None, self._composer, self._composer, js=restore, **QUIET)
        self._stop_button.click(self._stop, self.place, **at_place)
        gr.on([view.click for view in views], self._act, None, views, **QUIET)
        self.notice.click(self._get_starter, None, self.notice, **QUIET)
        gr.on(
            [self._composer.submit, self._send_button.click],
            self._send,
            [self._composer, self.place],
            views,
            js="() => [loadstoneDraft.take(), loadstone.place()]",
            **QUIET,
        )

    def refresh(self, place_text: str) -> tuple[Any, ...]:
        place = Place.parse(place_text)
        transcript = self._draw_transcript(place)
        changed = transcript["stamp"] != place.stamp
        return transcript if changed else gr.skip(), *self._draw_around(place), self._draw_notice()

    async def _open(self, place_text: str) -> tuple[Any, ...]:
        """A running reply is left to the page's refresh: a browser allows only six streams."""
        return await anext(self._follow(Place.parse(place_text)))

    async def _send(self, text: str, place_text: str) -> AsyncIterator[tuple[Any, ...]]:
        if not text.strip():
            yield gr.skip(), gr.skip(), gr.skip()
            return
        place, outcome = Place.parse(place_text), "refused"
        with errors_shown():
            send = self._conversations.send
            place.chat = await asyncio.to_thread(send, place.chat, place.last, text)
            outcome = "sent"
        async for views in self._follow(place, draft=outcome):
            yield views

    async def _act(self, event: gr.EventData) -> AsyncIterator[tuple[Any, ...]]:
        place = Place.parse(event.place)
        with errors_shown():
            await asyncio.to_thread(self._change, place, event)
        async for views in self._follow(place):
            yield views

    def _change(self, place: Place, event: gr.EventData) -> None:
        conversations = self._conversations
        match event.action:
            case "open":
                place.chat, place.window = event.subject, WINDOW
            case "start":
                place.chat, place.window = conversations.start(place.chat, event.subject), WINDOW
            case "set-up":
                setup = Setup(**{name: value or None for name, value in event.form.items()})
                place.chat = conversations.set_up(place.chat, setup)
            case "earlier":
                place.window += WINDOW
            case "greeting":
                conversations.choose(place.chat, place.last, int(event.subject))
            case "regenerate":
                conversations.regenerate(place.chat, place.last)
            case "delete":
                conversations.delete(event.subject)

    def _stop(self, place_text: str) -> None:
        self._conversations.stop(Place.parse(place_text).chat)

    def _get_starter(self) -> Content:
        self._services.downloads.start(STARTER, then=self._services.load_path)
        return self._draw_notice()

    async def _follow(self, place: Place, **facts: str) -> AsyncIterator[tuple[Any, ...]]:
        """Takes the page to a place, and redraws it for as long as a reply is being written."""
        if place.chat and not self._services.store.chat(place.chat):
            place = Place(request=place.request)
        transcript = await asyncio.to_thread(self._draw_transcript, place)
        chats, bar = await asyncio.to_thread(self._draw_around, place)
        arrival = {"go": True, "request": place.request, **facts}
        yield transcript | arrival, chats, bar | {"fresh": True}
        while transcript["replying"]:
            await asyncio.sleep(FRAME_SECONDS)
            shown, transcript = transcript, await asyncio.to_thread(self._draw_transcript, place)
            if transcript["stamp"] != shown["stamp"]:
                yield transcript, gr.skip(), gr.skip()

    def _draw_transcript(self, place: Place) -> Content:
        draw = macros("chat")
        messages = self._conversations.messages(place.chat, place.window)
        is_unused = len(messages) == 1 and messages[0].is_greeting
        greetings = self._services.store.children(place.chat, None) if is_unused else []
        parts = [
            draw.message(each, self._drawn.by_extension(each), each is messages[-1], greetings)
            for each in messages
        ]
        if not messages:
            parts = [draw.empty()]
        elif messages[0].parent_id is not None:
            parts.insert(0, draw.earlier())
        return content(
            parts,
            chat=place.chat,
            last=messages[-1].id if messages else None,
            window=place.window,
            stamp=zlib.crc32("".join(parts).encode()),
            replying=bool(messages) and messages[-1].status == "writing",
        )

    def _draw_around(self, place: Place) -> tuple[Content, Content]:
        """The list of chats, and the open one's character, persona and preset."""
        services, draw = self._services, macros("chat")
        chats, gallery = services.store.chats(CHAT_LIST_LIMIT), services.gallery
        rows = [draw.new_chat(), *(draw.chat(each, each.id == place.chat) for each in chats)]
        setup = chat.setup if (chat := services.store.chat(place.chat)) else Setup()
        characters = gallery.characters()
        picture = setup.character in characters and gallery.thumbnail(setup.character)
        presets = {name: name for name in services.presets.names()}
        if renamed := setup.preset and services.presets.current_name(setup.preset):
            setup = replace(setup, preset=renamed)
        bar = draw.setup(setup, picture, characters, gallery.personas(), presets)
        return content(rows), content([bar])

    def _draw_notice(self) -> Content:
        services, status = self._services, self._services.manager.status
        if status.state == "ready":
            return content([])
        starter = next((each for each in services.downloads.all() if each.address == STARTER), None)
        has_models = status.state != "empty" or bool(services.library.paths())
        return content([macros("chat").notice(status, starter, has_models)])

"""Makes a reply from a conversation, a preset, a character and the extensions.

The page, the API and `run` all come through here, so they answer alike.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import (
    Generate,
    Message,
    Render,
    Rendered,
    Toolbox,
    count_opening_system,
)
from loaders.sampling import CONSTRAINTS, Sampling, seed_for
from modules.characters.card import Cast
from modules.characters.gallery import Gallery
from modules.chat.chats import Attachment, Setup, with_attachments
from modules.chat.presets import Presets
from modules.chat.reply import Prepared, Reply
from modules.chat.turns import TurnHooks
from modules.extensions.hooks import Turn
from modules.extensions.host import Extensions
from modules.library.catalog import Library
from modules.library.inspection import Model
from modules.serving.launcher import Loaded
from modules.serving.manager import ModelManager
from modules.serving.second_model import second_model

USER_TURN_TOKENS = 160


@dataclass(frozen=True)
class Settled:
    """What a setup and sampler settings come to, once their files have been read."""

    cast: Cast
    preset: str  # the name of the one that is used
    sampling: Sampling
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Ask:
    source: str  # chat, notebook, api, run or batch
    messages: tuple[Message, ...]
    setup: Setup = field(default_factory=Setup)
    values: Mapping[str, Any] = field(default_factory=dict)  # sampler settings, over the preset's
    template: str | None = None
    chat_id: str = ""
    is_new: bool = True  # not for a regeneration, whose input has been changed already
    attachments: Sequence[Attachment] = ()  # of the last message
    # The answer and its reasoning so far, to go on from. The events hold only what is added.
    prefill: str = ""
    thought: str = ""
    beside: str | None = None  # a library model to ask instead of the loaded one, which stays
    toolbox: Toolbox | None = None
    odds: int | None = None  # as in `Generate`
    settled: Settled | None = None  # in place of reading the preset and the cards again


@dataclass(frozen=True)
class Replies:
    manager: ModelManager
    extensions: Extensions
    presets: Presets
    gallery: Gallery
    library: Callable[[], Library]

    def start(
        self,
        ask: Ask,
        model: Model | None = None,
        is_abandoned: Callable[[], bool] = lambda: False,
    ) -> Reply:
        cast = self.check(ask)
        with (
            second_model(self.manager, self._named(ask.beside), is_abandoned)
            if ask.beside
            else self.manager.using(model, is_abandoned)
        ) as loaded:
            return Reply(loaded, self._prepare(ask, cast, loaded))

    def impersonate(
        self, ask: Ask, draft: str, is_abandoned: Callable[[], bool] = lambda: False
    ) -> Reply:
        """The model writes the user's next turn. The events hold what it adds to the draft."""
        ask = replace(ask, is_new=False, prefill="", thought="")
        cast = self.check(ask)
        with self.manager.using(None, is_abandoned) as loaded:
            prepared = self._prepare(ask, cast, loaded, prefills=False)
            return Reply(loaded, replace(prepared, request=_as_user(prepared.request, draft)))

    def complete(self, ask: Ask, text: str, is_abandoned: Callable[[], bool]) -> Reply:
        """The model goes on from a text as it stands: no template, and no hooks but samplers'."""
        cast = self.check(ask)
        with self.manager.using(None, is_abandoned) as loaded:
            hooks, preset = self._begin(ask, cast, loaded)
            request = Generate((), hooks.turn.sampling, trim=True, resumes=True, text=text)
            return Reply(
                loaded, Prepared(replace(request, extensions=hooks.workers()), hooks, preset)
            )

    def render(
        self,
        ask: Ask,
        model: Model | None = None,
        is_abandoned: Callable[[], bool] = lambda: False,
    ) -> Rendered:
        cast = self.check(ask)
        with self.manager.using(model, is_abandoned) as loaded:
            return loaded.backend.render(Render(self._prepare(ask, cast, loaded).request))

    def opening(self, setup: Setup) -> tuple[str, list[tuple[str, str]]]:
        """The character's name, and each greeting as the model reads it and as it is shown."""
        cast = self.gallery.cast(setup.character, setup.persona)
        hooks = TurnHooks(self.extensions, Turn("chat", cast))
        name = cast.character.name if cast.character else ""
        return name, [(text, hooks.change_output(text)) for text in hooks.greetings()]

    def check(self, ask: Ask) -> Cast:
        """Raises what is wrong with it, before a model is loaded for nothing."""
        if ask.settled:
            return ask.settled.cast
        if ask.setup.preset and ask.source != "chat":  # a chat outlives its preset
            self.presets.values(ask.setup.preset, None)
        if unheard := self.extensions.unheard(self.extensions.sampling(Sampling(), ask.values)):
            raise LoadstoneError(unheard[0], "invalid_request")
        return self.gallery.cast(ask.setup.character, ask.setup.persona)

    def settle(self, ask: Ask, model: Model) -> Settled:
        """For a series of replies, which a file that is edited meanwhile then does not change."""
        return self._settle(ask, self.check(ask), model)

    def _named(self, name: str) -> Model:
        if not (model := self.library().named(name)):
            message = f"{name} is no longer in the library. Choose another model to compare with."
            raise LoadstoneError(message, "model_not_found")
        return model

    def _begin(self, ask: Ask, cast: Cast, loaded: Loaded) -> tuple[TurnHooks, str]:
        """The turn with its sampling settled, and the name of its preset."""
        backend = loaded.backend
        settled = ask.settled or self._settle(ask, cast, loaded.model)
        # The seed is drawn here, so that hooks can follow it.
        sampling = replace(settled.sampling, seed=seed_for(settled.sampling))
        about_model = loaded.model.name, backend.capabilities.context, backend.count_tokens
        turn = Turn(ask.source, cast, sampling, ask.chat_id, ask.messages, *about_model)
        hooks = TurnHooks(self.extensions, turn)
        hooks.warnings += settled.warnings
        if cast.character and not hooks.any_has("greetings"):
            hooks.warnings.append("The character was not used: turn on character_cards.")
        hooks.change_sampling()
        return hooks, settled.preset

    def _prepare(self, ask: Ask, cast: Cast, loaded: Loaded, *, prefills: bool = True) -> Prepared:
        hooks, preset = self._begin(ask, cast, loaded)
        resumes = bool(ask.prefill or ask.thought)
        messages, new_input = list(ask.messages), None
        if ask.is_new and not resumes and messages and messages[-1].role == "user":
            new_input = hooks.change_input(messages[-1].content)
            messages[-1] = Message("user", new_input.text)
        if ask.attachments:
            role, text = messages[-1].role, messages[-1].content
            messages[-1] = Message(role, with_attachments(text, ask.attachments))
        if cast.character and ask.source != "chat":
            messages = _greeted(messages, hooks.greetings())
        request = replace(
            hooks.request(messages, prefills=prefills and not resumes),
            template=ask.template,
            trim=ask.source == "chat",
            thinking=ask.setup.thinking,
            toolbox=ask.toolbox,
            odds=ask.odds,
        )
        if resumes:
            request = replace(request, prefill=ask.prefill, thought=ask.thought, resumes=True)
        return Prepared(request, hooks, preset, new_input)

    def _settle(self, ask: Ask, cast: Cast, model: Model) -> Settled:
        name = ask.setup.preset or (cast.character.preset if cast.character else None)
        warnings = []
        if name and not self.presets.current_name(name):  # deleted, or on a card from elsewhere
            name, warnings = None, [f"There is no preset {name!r}, so the default was used."]
        warnings += self.presets.warnings(name)
        preset = self.extensions.sampling(Sampling(), self.presets.values(name, model))
        sampling = self.extensions.sampling(preset, ask.values)
        used = self.presets.current_name(name or self.presets.default) or ""
        return Settled(cast, used, sampling, (*warnings, *self.extensions.unheard(sampling)))


def _as_user(request: Generate, draft: str) -> Generate:
    """Without what was meant for the assistant's answer: closing instructions, stops, a grammar."""
    messages = list(request.messages)
    while len(messages) > count_opening_system(messages) and messages[-1].role == "system":
        messages.pop()
    unconstrained: dict[str, Any] = dict.fromkeys(CONSTRAINTS, "")
    sampling = replace(
        request.sampling, max_tokens=USER_TURN_TOKENS, stop=(), ban_eos_token=False, **unconstrained
    )
    return replace(
        request, messages=(*messages,), sampling=sampling, role="user", prefill=draft, resumes=True
    )


def _greeted(messages: list[Message], greetings: Sequence[str]) -> list[Message]:
    """A conversation that is only beginning opens as it would on the page."""
    if not greetings or any(message.role == "assistant" for message in messages):
        return messages
    opening = count_opening_system(messages)
    return [*messages[:opening], Message("assistant", greetings[0]), *messages[opening:]]

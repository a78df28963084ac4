"""Makes a reply from a conversation, a preset, a character and the extensions.

The page, the API and `run` all come through here, so they answer alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import (
    Generate,
    Message,
    Render,
    Rendered,
    count_opening_system,
)
from loaders.sampling import CONSTRAINTS, Sampling, derived_seed, seed_for
from loaders.settings import declared, parsed
from modules.characters.card import Cast
from modules.characters.gallery import Gallery
from modules.chat.ask import Ask, Settled
from modules.chat.chats import Setup, with_attachments
from modules.chat.lacking import nearest_thinking, within_means
from modules.chat.presets.collection import Presets
from modules.chat.reply import Prepared, Reply
from modules.chat.turns import TurnHooks
from modules.extensions.hooks import Turn
from modules.extensions.host import Extensions
from modules.library.catalog import Library
from modules.library.inspection import Model
from modules.receipts.ledger import Ledger
from modules.serving.loaded import Loaded
from modules.serving.manager import ModelManager
from modules.serving.second_model import second_model

USER_TURN_TOKENS = 160


@dataclass(frozen=True)
class Replies:
    manager: ModelManager
    extensions: Extensions
    presets: Presets
    gallery: Gallery
    library: Callable[[], Library]
    ledger: Ledger

    def start(
        self,
        ask: Ask,
        model: Model | None = None,
        is_abandoned: Callable[[], bool] = lambda: False,
    ) -> Reply:
        return self.start_several(ask, 1, model, is_abandoned)[0]

    def start_several(
        self, ask: Ask, count: int, model: Model | None, is_abandoned: Callable[[], bool]
    ) -> list[Reply]:
        """Alternative replies to one prompt."""
        cast = self.check(ask, model)
        with (
            second_model(self.manager, self._named(ask.beside), is_abandoned)
            if ask.beside
            else self.manager.using(model, is_abandoned)
        ) as loaded:
            return self._started(loaded, self._prepare(ask, cast, loaded), count)

    def impersonate(
        self, ask: Ask, draft: str, is_abandoned: Callable[[], bool] = lambda: False
    ) -> Reply:
        """The model writes the user's next turn. The events hold what it adds to the draft."""
        ask = replace(ask, is_new=False, prefill="", thought="")
        cast = self.check(ask)
        with self.manager.using(None, is_abandoned) as loaded:
            return Reply(loaded, self._prepare(ask, cast, loaded, draft), self.ledger)

    def complete(self, ask: Ask, text: str, is_abandoned: Callable[[], bool]) -> Reply:
        """The model goes on from a text as it stands: no template, and no hooks but samplers'."""
        request = Generate((), trim=True, resumes=True, text=text)
        return self.complete_several(ask, [request], 1, None, is_abandoned)[0]

    def complete_several(
        self,
        ask: Ask,
        prompts: Sequence[Generate],
        count: int,
        model: Model | None,
        is_abandoned: Callable[[], bool],
    ) -> list[Reply]:
        """`count` replies to each of those that has a text or tokens, in order."""
        cast, replies = self.check(ask, model), []
        with self.manager.using(model, is_abandoned) as loaded:
            hooks, settled = self._begin(ask, cast, loaded)
            for prompt in prompts:
                request = replace(prompt, sampling=hooks.turn.sampling, extensions=hooks.workers())
                request = self._finished(request, ask, settled, loaded, hooks)
                prepared = Prepared(request, hooks, settled.preset, keeps_prompt=ask.keeps_prompt)
                replies += self._started(loaded, prepared, count)
        return replies

    def render(
        self,
        ask: Ask,
        model: Model | None = None,
        is_abandoned: Callable[[], bool] = lambda: False,
    ) -> Rendered:
        cast = self.check(ask, model)
        with self.manager.using(model, is_abandoned) as loaded:
            return loaded.backend.render(Render(self._prepare(ask, cast, loaded).request))

    def prepare(self, ask: Ask, loaded: Loaded) -> Prepared:
        """The request that it comes to, for a model that the caller holds."""
        return self._prepare(ask, self.check(ask, loaded.model), loaded)

    def opening(self, setup: Setup) -> tuple[str, list[tuple[str, str]]]:
        """The character's name, and each greeting as the model reads it and as it is shown."""
        cast = self.gallery.cast(setup.character, setup.persona)
        hooks = TurnHooks(self.extensions, Turn("chat", cast))
        name = cast.character.name if cast.character else ""
        return name, [(text, hooks.change_output(text)) for text in hooks.greetings()]

    def check(self, ask: Ask, model: Model | None = None) -> Cast:
        """Raises what is wrong with it, before a model is loaded for nothing."""
        if model:
            model.check_chats()
        if ask.settled:
            return ask.settled.cast
        is_locked = any(hold.has_preset(ask.setup.preset) for hold in self.manager.holds.values())
        if ask.setup.preset and ask.source != "chat" and not is_locked:  # both outlive a preset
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

    def _begin(self, ask: Ask, cast: Cast, loaded: Loaded) -> tuple[TurnHooks, Settled]:
        backend = loaded.backend
        settled = ask.settled or self._settle(ask, cast, loaded.model)
        # The seed is drawn here, so that hooks can follow it.
        sampling = settled.sampling.but(seed=seed_for(settled.sampling))
        about_model = loaded.model.name, backend.capabilities.context, backend.count_tokens
        turn = Turn(ask.source, cast, sampling, ask.chat_id, ask.messages, *about_model)
        hooks = TurnHooks(self.extensions, replace(turn, is_ahead=ask.is_ahead))
        hooks.warnings += settled.warnings
        if cast.character and not hooks.any_has("greetings"):
            hooks.warnings.append("The character was not used: turn on character_cards.")
        hooks.change_sampling()
        return hooks, settled

    def _prepare(self, ask: Ask, cast: Cast, loaded: Loaded, draft: str | None = None) -> Prepared:
        """With a `draft`, the turn is the user's."""
        hooks, settled = self._begin(ask, cast, loaded)
        resumes = bool(ask.prefill or ask.thought)
        messages, new_input = list(ask.messages), None
        if ask.is_new and not resumes and messages and messages[-1].role == "user":
            new_input = hooks.change_input(messages[-1].content)
            messages[-1] = replace(messages[-1], content=new_input.text)
        if ask.attachments:
            role, text = messages[-1].role, messages[-1].content
            messages[-1] = Message(role, with_attachments(text, ask.attachments))
        if cast.character and ask.source != "chat":
            messages = _greeted(messages, hooks.greetings())
        request = replace(
            hooks.request(messages, prefills=draft is None and not resumes),
            template=settled.template,
            trim=ask.source == "chat",
            thinking=ask.setup.thinking,
            reasoning_limit=ask.reasoning_limit,
            toolbox=ask.toolbox,
        )
        if resumes:
            request = replace(request, prefill=ask.prefill, thought=ask.thought, resumes=True)
        if draft is not None:
            request = _as_user(request, draft)
        request = self._finished(request, ask, settled, loaded, hooks)
        return Prepared(request, hooks, settled.preset, new_input, ask.keeps_prompt, ask.owner)

    def _finished(
        self, request: Generate, ask: Ask, settled: Settled, loaded: Loaded, hooks: TurnHooks
    ) -> Generate:
        """With what depends on the backend's capabilities."""
        sampling = request.sampling
        if ask.source == "api":  # its clients do not know the model's choices
            thinking, warnings = nearest_thinking(
                request.thinking, loaded, self._stated(ask)["thinking"], insists=ask.needs_thinking
            )
            request = replace(request, thinking=thinking)
            hooks.warnings += warnings
        # Nobody misses a seed that was only drawn.
        unseeded = sampling.but(seed=settled.sampling.seed)
        request = replace(request, sampling=unseeded, odds=ask.odds, prompt_odds=ask.prompt_odds)
        if loaded.backend.capabilities.lacks:
            request, warnings = within_means(request, loaded, self.extensions, self._stated(ask))
            hooks.warnings += warnings
        sampling = replace(sampling, max_tokens=0) if ask.only_reads else sampling
        is_drawn = settled.is_seed_drawn or sampling.seed != unseeded.seed
        return replace(request, sampling=sampling, is_seed_drawn=is_drawn)

    def _stated(self, ask: Ask) -> dict[str, str]:
        """Its own word for each setting that it sets, and for each field that only it can set."""
        names = [*parsed(declared(Sampling) | self.extensions.sampler_settings, ask.values)]
        names += ["role", "template", "text", "tokens", "toolbox", "odds", "prompt_odds"]
        names += ["prefill", "thought"] if ask.prefill or ask.thought else []
        names += [] if ask.source == "chat" else ["thinking"]  # a chat outlives its model
        return {name: ask.words.get(name, name) for name in names}

    def _settle(self, ask: Ask, cast: Cast, model: Model) -> Settled:
        hold = self.manager.holds.get(model.path)
        template = ask.template or (hold.template if hold else None)
        if hold and (not ask.setup.preset or hold.has_preset(ask.setup.preset)):
            sampling = self.extensions.sampling(hold.sampling, ask.values)
            unheard = tuple(self.extensions.unheard(sampling))
            return Settled(cast, hold.preset, sampling, unheard, template)
        name = ask.setup.preset or (cast.character.preset if cast.character else None)
        warnings = (
            [f"The values of {hold.name} were not used, as a preset was chosen."] if hold else []
        )
        if name and not self.presets.current_name(name):  # deleted, or on a card from elsewhere
            warnings.append(f"There is no preset {name!r}, so the default was used.")
            name = None
        warnings += self.presets.warnings(name)
        preset = self.extensions.sampling(Sampling(), self.presets.values(name, model))
        sampling = self.extensions.sampling(preset, ask.values)
        used = self.presets.current_name(name or self.presets.default) or ""
        return Settled(
            cast, used, sampling, (*warnings, *self.extensions.unheard(sampling)), template
        )

    def _started(self, loaded: Loaded, prepared: Prepared, count: int) -> list[Reply]:
        first, replies = prepared.request, [Reply(loaded, prepared, self.ledger)]
        for number in range(1, count):
            sampling = replace(first.sampling, seed=derived_seed(seed_for(first.sampling), number))
            request = replace(first, sampling=sampling, is_alternative=True)
            replies.append(Reply(loaded, replace(prepared, request=request), self.ledger))
        return replies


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

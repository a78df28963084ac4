"""What an extension's app.py may implement. It runs in the app, beside the page and the API.

A hook takes only the arguments that it needs, and may return None to do nothing. Extensions are
asked in their order, and each `change_` hook gets the result of the one before.
The hooks and `__all__` are only ever added to. docs/extensions.md is the guide.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.plugins import hook, hookspec
from loaders.protocol import Message
from loaders.registry import LoaderSpec
from loaders.sampling import Sampling
from modules.characters.card import Card, Cast, Persona

if TYPE_CHECKING:
    from fastapi import APIRouter

__all__ = [
    "Card",
    "Cast",
    "Contribution",
    "Input",
    "LoadstoneError",
    "Message",
    "Persona",
    "Sampling",
    "Settings",
    "Span",
    "Turn",
    "hook",
]

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Turn:
    """One reply, from its input to its output. No other request shares it."""

    source: str  # chat, notebook, api, run or batch
    cast: Cast
    sampling: Sampling = field(default_factory=Sampling)
    chat_id: str = ""
    messages: tuple[Message, ...] = ()  # as they were asked, before any extension changed them
    # These three are empty for a greeting, which needs no model.
    model: str = ""
    context: int = 0  # in tokens
    count_tokens: Callable[[Sequence[str]], Sequence[int]] = lambda texts: [0] * len(texts)
    # For an extension to keep what it likes from hook to hook, under its own name.
    state: dict[str, Any] = field(default_factory=dict)
    is_ahead: bool = False  # the newest message is a stand-in, and no reply follows


@dataclass(frozen=True)
class Input:
    """For `change_input` to change what the chat shows, as well as what the model reads."""

    text: str
    shown: str


@dataclass(frozen=True)
class Contribution:
    """Text for the prompt, which the chat neither shows nor saves."""

    text: str
    # How many messages come after it. Unset, it joins the opening system text. Text that changes
    # belongs near the end, where it spoils little of the cache.
    depth: int | None = None
    role: str = "system"
    optional: bool = False  # it gives way before any turn does


@dataclass(frozen=True)
class Span:
    """A piece of a reply on the page. Both texts stay text."""

    text: str
    css_class: str = ""
    tip: str = ""  # shown on hover and focus


class AppHooks:
    @hookspec
    def change_sampling(self, sampling: Sampling, turn: Turn, settings: Settings) -> Any:
        """A mapping of the sampler settings to change, by their preset names."""

    @hookspec
    def change_input(self, text: str, turn: Turn, settings: Settings) -> str | Input | None:
        """What the model reads in place of the user's newest message."""

    @hookspec
    def change_history(
        self, messages: list[Message], turn: Turn, settings: Settings
    ) -> Sequence[Message] | None:
        """What the model reads in place of the conversation. The saved chat stays as it is."""

    @hookspec
    def contribute_prompt(
        self, messages: list[Message], turn: Turn, settings: Settings
    ) -> Iterable[Contribution] | None:
        """Asked after every `change_history`."""

    @hookspec
    def change_prefill(self, text: str, turn: Turn, settings: Settings) -> str | None:
        """The reply's first words, which the model goes on from. They start empty."""

    @hookspec
    def change_output(self, text: str, turn: Turn, settings: Settings) -> str | None:
        """What the user gets in place of a finished reply or a greeting."""

    @hookspec
    def draw_reply(
        self, text: str, notes: Sequence[Any], settings: Settings
    ) -> Iterable[Span] | None:
        """Replaces the Markdown of a reply for which its own `token_observer` left `notes`."""

    @hookspec
    def greetings(self, turn: Turn, settings: Settings) -> Sequence[str] | None:
        """The versions of a chat's first message. The last answer counts."""

    @hookspec
    def read_card(self, data: bytes, file_name: str, settings: Settings) -> Card | None:
        """The character in a file, or None if its format is not this extension's."""

    @hookspec
    def characters(self, settings: Settings) -> Iterable[Card] | None:
        """More characters for the gallery."""

    @hookspec
    def choose_cache_types(
        self, model: ModelFacts, loader: str, offered: Sequence[str], settings: Settings
    ) -> Sequence[str] | None:
        """Of those `offered`, the ones for a plan to try, in order. It takes the first that fits.

        The last answer counts. With none it is f16, and the user's own choice overrules all.
        """

    @hookspec
    def loaders(self, settings: Settings) -> Iterable[LoaderSpec] | None:
        """More loaders."""

    @hookspec
    def tab(self, settings: Settings) -> None:
        """At start-up, inside a tab of its own: make Gradio components."""

    @hookspec
    def routes(self, router: "APIRouter", settings: Settings) -> None:
        """At start-up: add routes. They are served under /extensions/NAME, behind the guard."""

    @hookspec
    def css(self, settings: Settings) -> str | None:
        """For the page."""

    @hookspec
    def js(self, settings: Settings) -> str | None:
        """Run once in each page."""

"""What the page, the API and the commands ask of `Replies`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loaders.protocol import Message, Toolbox
from loaders.sampling import Sampling
from modules.characters.card import Cast
from modules.chat.archive import TEMPORARY
from modules.chat.chats import Attachment, Setup


@dataclass(frozen=True)
class Settled:
    """What a setup and sampler settings come to, once their files have been read."""

    cast: Cast
    preset: str  # the name of the one that is used
    sampling: Sampling
    warnings: tuple[str, ...]
    template: str | None = None  # the asker's, or a lock's
    is_seed_drawn: bool = False  # `sampling` has one, but nobody chose it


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
    reasoning_limit: int | None = None  # as in `Generate`
    toolbox: Toolbox | None = None
    odds: int | None = None  # as in `Generate`
    prompt_odds: bool = False
    only_reads: bool = False  # the prompt, and writes nothing
    is_ahead: bool = False  # its last message has yet to be typed
    needs_thinking: bool = False  # refuse the setup's, if the model has no such choice at all
    # Its protocol's words for settings and for `Generate`'s fields, where they are not ours.
    words: Mapping[str, str] = field(default_factory=dict)
    keeps_prompt: bool = False  # in its receipt, whatever its source
    settled: Settled | None = None  # in place of reading the preset and the cards again

    @property
    def owner(self) -> str:
        """As in `Generate`. Only a saved chat may leave its cache on the disk."""
        is_saved = self.source == "chat" and not self.chat_id.startswith(TEMPORARY)
        return self.chat_id if is_saved else ""

"""The body of an OpenAI request to go on from a text, with no chat template."""

from typing import Any

from pydantic import Field

from loaders.protocol import Generate
from modules.api.bodies import Items
from modules.api.errors import invalid, unsupported
from modules.api.openai.common import MOST_CHOICES, MOST_RIVALS, OpenAIBody
from modules.chat.ask import Ask

USUAL_LENGTH = 16
MOST_REPLIES = 1024


class CompletionRequest(OpenAIBody):
    prompt: str | Items[str] | Items[int] | Items[Items[int]] = ""
    """A text or token ids, or a list of either. Ids are taken as they are, with no BOS added."""
    echo: bool = False
    """Put the prompt before the reply, in `logprobs` too."""
    logprobs: int | None = Field(default=None, ge=0, le=MOST_RIVALS)
    """Give each token's log-probability before any sampler, and this many of the likeliest."""
    best_of: int | None = Field(default=None, ge=1, le=MOST_CHOICES)
    """Write this many replies, and give the `n` whose tokens are likeliest on average."""
    suffix: str = ""
    """Refused."""

    @property
    def candidates(self) -> int:
        """The replies that are written for each prompt."""
        return self.best_of or self.n

    def prompts(self) -> list[Generate]:
        given: Any = self.prompt
        if given == []:
            raise invalid("prompt", "is an empty list.")
        prompts = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        if len(prompts) * self.candidates > MOST_REPLIES:
            raise invalid(
                "prompt", f"asks for more than {MOST_REPLIES} replies. Send fewer at once."
            )
        return [
            Generate((), text=each) if isinstance(each, str) else Generate((), tokens=tuple(each))
            for each in prompts
        ]

    def ask(self) -> Ask:
        self._check()
        values = self.values()
        if self.length is None and not self.preset:
            values["max_tokens"] = USUAL_LENGTH
        ranks = self.candidates > self.n
        odds_word = "best_of" if self.logprobs is None else "logprobs"
        return Ask(
            "api",
            (),
            self.setup(),
            values,
            odds=self.logprobs or 0 if ranks else self.logprobs,
            prompt_odds=self.echo and self.logprobs is not None,
            only_reads=self.only_reads,
            words={"odds": odds_word, "prompt_odds": "echo", "text": "prompt", "tokens": "prompt"},
        )

    def _check(self) -> None:
        if self.suffix:
            raise unsupported("suffix", "Write the model's own fill-in tokens in the prompt.")
        for name in ("character", "persona"):
            if getattr(self, name):
                raise unsupported(name, "It needs a chat template: use /v1/chat/completions.")
        if self.candidates < self.n:
            raise invalid("best_of", "must be at least n.")
        if self.candidates > self.n and self.stream:
            raise invalid("best_of", "cannot be streamed, since the best is known only at the end.")

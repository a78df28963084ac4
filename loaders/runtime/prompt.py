"""Turns messages into a prompt's tokens, and works out what ends the reply."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from loaders.protocol import Message, well_formed
from loaders.runtime import reasoning
from loaders.runtime.dialect import Dialect
from loaders.runtime.engine import Engine
from loaders.runtime.template import ChatTemplate

# For base models, which come with no template.
PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{{ labels[message.role] }}{{ message.content }}\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ labels.assistant | trim }}{% endif %}"
)

# A noncharacter. Put inside a control token's text in a message, it marks that text as plain.
_BREAK = "\ufdd0"


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    is_answering: bool = False  # it ends in the answer's first words


class PromptFormat:
    """One chat template, joined to one model's vocabulary."""

    def __init__(
        self, engine: Engine, source: str | None = None, speakers: Sequence[str] = ()
    ) -> None:
        self._engine = engine
        self._vocabulary = vocabulary = engine.info.vocabulary
        self.is_plain = not (source or vocabulary.template)
        source = source or vocabulary.template or PLAIN_TEMPLATE
        longest_first = sorted(filter(None, vocabulary.control_tokens), key=len, reverse=True)
        self._controls = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._labels = _labels([self._guard(" ".join(name.split())) for name in speakers])
        self._template = ChatTemplate(
            source, vocabulary.bos_token, vocabulary.eos_token, labels=self._labels
        )
        self._dialect = Dialect(self._template)
        self.reasoning = reasoning.style_of(source)
        self.end_tokens, self.stop_strings = self._find_endings()
        # Fitting a long chat measures the same messages for every reply.
        self.measure = functools.lru_cache(maxsize=32_768)(self._measure)

    def build(self, messages: Sequence[Message], prefill: str = "") -> Prompt:
        guarded = [Message(each.role, self._guard(each.content)) for each in messages]
        text = self._template.render(self._dialect.adapt(guarded))
        if prefill:
            if text.rstrip().endswith(self.reasoning.opener):
                text += f"\n{self.reasoning.closer}\n\n"
            text += " " * self.is_plain + self._guard(prefill)
        tokens = self._encode(text)
        bos = self._vocabulary.control_tokens.get(self._vocabulary.bos_token)
        if self._vocabulary.adds_bos and bos is not None and tokens[:1] != [bos]:
            tokens.insert(0, bos)
        return Prompt(text.replace(_BREAK, ""), tokens, bool(prefill))

    def _measure(self, text: str) -> int:
        return len(encode_plain(self._engine, text))

    def _guard(self, content: str) -> str:
        """Keeps a message from ending its own turn by spelling a control token."""
        return self._controls.sub(lambda found: _BREAK.join(found[0]), well_formed(content))

    def _encode(self, text: str) -> list[int]:
        """Encodes as much as possible in one piece, so that the tokenizer's own rules hold."""
        tokens: list[int] = []
        pending = ""
        for piece in self._controls.split(text):
            if _BREAK in piece:
                tokens += self._engine.encode(pending)
                tokens += self._engine.encode(piece.replace(_BREAK, ""), controls=False)
                pending = ""
            else:
                pending += piece
        return tokens + self._engine.encode(pending)

    def _find_endings(self) -> tuple[frozenset[int], tuple[str, ...]]:
        """Adds the template's own end of turn, which configs often omit, to the model's."""
        controls = self._vocabulary.control_tokens
        tokens = set(self._vocabulary.end_tokens)
        last, between = self._dialect.turn_endings()
        ending = last.strip() or between.rstrip()
        strings: tuple[str, ...] = ()
        if control := self._controls.match(ending.lstrip()):
            tokens.add(controls[control[0]])
        elif self.is_plain:
            strings = tuple(f"\n{label.strip()}" for label in self._labels.values() if label)
        elif ending:
            strings = (ending,)
        # A model may forget to end its turn, and go straight on to open the user's.
        openers = self._controls.findall(between)
        tokens |= {controls[text] for text in openers if not self.reasoning.uses(text)}
        # One token can end a turn in one family and only end the reasoning in another.
        tokens -= {controls.get(self.reasoning.closer)}
        return frozenset(tokens), strings


def encode_plain(engine: Engine, text: str) -> list[int]:
    return engine.encode(well_formed(text), controls=False)


def _labels(speakers: Sequence[str]) -> dict[str, str]:
    """What opens each role's lines in a plain transcript. A story's own text needs no label."""
    user, assistant = speakers or ("User", "Assistant")
    system = "" if speakers else "System: "
    return {"user": f"{user}: ", "assistant": f"{assistant}: ", "system": system}

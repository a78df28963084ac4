"""Separates a model's reasoning from its answer while the text streams."""

from dataclasses import dataclass
from enum import Enum, auto

from loaders.protocol import Delta
from loaders.stops import split_unfinished


@dataclass(frozen=True)
class Style:
    """The markers that one family of models puts around its reasoning."""

    opener: str
    closer: str
    headers: tuple[str, ...] = ()  # may stand before either part, and are not shown
    # What the models write after the opener, after the closer, and just before any answer.
    after_opener: str = ""
    after_closer: str = ""
    answer_header: str = ""

    def uses(self, control_text: str) -> bool:
        return any(control_text in marker for marker in (self.opener, self.closer, *self.headers))

    def resumed(self, prompt: str, thought: str, answer: str, gap: str) -> str:
        """The prompt with a reply so far, as the model wrote it. `gap` is before a bare answer."""
        if thought:
            head, opener, rest = prompt.rpartition(self.opener)
            if opener and rest.strip() in ("", self.closer):
                prompt = head
            prompt += self.opener + self.after_opener + thought
        if not answer:
            return prompt
        if thought or prompt.rstrip().endswith(self.opener):
            prompt += ("" if thought else self.after_opener) + self.closer
        if prompt.endswith(self.closer):
            gap = self.after_closer
        return prompt + ("" if answer.startswith(gap) else gap) + self.answer_header + answer


THINK = Style("<think>", "</think>", after_opener="\n", after_closer="\n\n")
THOUGHT_CHANNEL = Style("<|channel>thought", "<channel|>", after_opener="\n")
HARMONY = Style(
    "<|channel|>analysis<|message|>",
    "<|end|>",
    ("<|start|>assistant", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>"),
    after_closer="<|start|>assistant",
    answer_header="<|channel|>final<|message|>",
)


def style_of(template: str) -> Style:
    return next((style for style in (HARMONY, THOUGHT_CHANNEL) if style.opener in template), THINK)


class _Part(Enum):
    UNDECIDED = auto()
    REASONING = auto()
    ANSWER = auto()


class ReasoningSplitter:
    """Markers count only before the answer, so an answer may talk about them."""

    def __init__(self, style: Style, prompt: str) -> None:
        self._style = style
        opened = prompt.rstrip().endswith(style.opener)
        self._part = _Part.REASONING if opened else _Part.UNDECIDED
        self._held = ""
        self._after_marker = opened or prompt.rstrip().endswith(style.closer)

    @property
    def answering(self) -> bool:
        return self._part is _Part.ANSWER

    @property
    def reasoning(self) -> bool:
        return self._part is _Part.REASONING

    def begin_answer(self) -> None:
        """What follows is the answer, exactly as it comes."""
        self._part = _Part.ANSWER

    def resume_thought(self, held: str) -> None:
        """What follows is more reasoning. `held` may be the start of its closer."""
        self._part, self._held, self._after_marker = _Part.REASONING, held, False

    def feed(self, text: str) -> Delta:
        self._held += text
        reasoning = ""
        while not self.answering:
            if self._after_marker:
                self._held = self._held.lstrip("\n")
            if self._part is _Part.UNDECIDED:
                if not self._decide():
                    return Delta(reasoning=reasoning)
                continue
            thought, closed, rest = self._held.partition(self._style.closer)
            if not closed:
                thought, self._held = split_unfinished(thought, [self._style.closer])
                self._after_marker &= not thought
                return Delta(reasoning=reasoning + thought)
            reasoning += thought
            self._part, self._held, self._after_marker = _Part.UNDECIDED, rest, True
        answer, self._held = self._held, ""
        return Delta(answer, reasoning)

    def flush(self) -> Delta:
        held, self._held = self._held, ""
        return Delta(reasoning=held) if self._part is _Part.REASONING else Delta(held)

    def _decide(self) -> bool:
        """Moves on if the held text shows what comes next."""
        text = self._held.lstrip()
        markers = (self._style.opener, *self._style.headers)
        for marker in markers:
            if text.startswith(marker):
                self._held, self._after_marker = text[len(marker) :], True
                if marker == self._style.opener:
                    self._part = _Part.REASONING
                return True
        if any(marker.startswith(text) for marker in markers):
            return False
        if self._held == f" {text}":
            self._held = text  # the space that joins a word to the prompt; more is indentation
        self._part = _Part.ANSWER
        return True

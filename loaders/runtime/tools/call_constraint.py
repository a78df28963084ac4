"""Holds a reply's calls to their grammar, and leaves the rest of it free."""

from dataclasses import replace

from loaders.hooks import Tokenizer
from loaders.protocol import Generate, Toolbox
from loaders.runtime.constraint import Constraint
from loaders.runtime.grammar import Grammar
from loaders.runtime.prompt import Prompt
from loaders.runtime.sampling.candidates import Mask
from loaders.runtime.tools.call_grammar import CallGrammar
from loaders.runtime.tools.reader import CallReader


class CallConstraint:
    """A reply that must call is held from its start to the end of its first call.

    Any other call is held only once the model has opened it. Made to choose between another call
    and the end of its turn, a model that would rather write prose calls for ever.
    """

    def __init__(
        self,
        request: Generate,
        tokenizer: Tokenizer,
        prompt: Prompt,
        reader: CallReader,
        answer: list[Grammar],
    ) -> None:
        """`answer` has the request's own constraint, if any: the reply meets it, or is calls."""
        toolbox = request.toolbox or Toolbox(())
        strict = {tool.name for tool in toolbox.tools if tool.strict}
        calls = CallGrammar(reader.calling, tokenizer, strict)
        self._reader, self._warnings, self._from_name = reader, calls.warnings, calls.from_name()
        self._opened: Grammar | None = None
        self._is_open = False
        self._start: Constraint | None = None
        if toolbox.choice == "required":
            self._start = Constraint([calls.whole()], tokenizer, _without_answer(prompt), "")
        elif answer:
            grammars = answer if request.prefill else [*answer, calls.whole()]
            self._start = Constraint(grammars, tokenizer, prompt, request.prefill)

    @property
    def is_answering(self) -> bool:
        return bool(self._first and self._first.is_answering)

    @property
    def is_met(self) -> bool:
        return self._first.is_met if self._first else self._reader.open_call is None

    @property
    def is_finished(self) -> bool:
        return bool(self._first and self._first.is_finished)

    @property
    def warnings(self) -> list[str]:
        others = self._first.warnings if self._first else []
        return [*dict.fromkeys([*self._warnings, *others, *self._reader.warnings])]

    def allowed(self) -> Mask | None:
        if self._first:
            return self._first.allowed()
        written = self._reader.open_call
        if written is None:
            self._opened = None
        elif not self._is_open:
            # The token that opened the call may have gone on, even to where no call leads.
            self._opened = self._from_name.after_text(written.lstrip())
        self._is_open = written is not None
        allowed = self._opened.allowed() if self._opened else None
        return allowed if allowed is not None and allowed.any() else None

    def add(self, token: int) -> None:
        if self._first:
            self._first.add(token)
        elif self._opened and not self._opened.is_finished:
            self._opened.add(token)

    @property
    def _first(self) -> Constraint | None:
        return None if self._reader.count else self._start


def _without_answer(prompt: Prompt) -> Prompt:
    """The headers of an answer are no longer allowed after the reasoning."""
    style = prompt.style
    headers = tuple(each for each in style.headers if each == style.after_closer)
    return replace(prompt, style=replace(style, headers=headers))

"""Chooses what a reply that has tools is held to."""

from collections.abc import Callable
from dataclasses import replace

from loaders.hooks import Tokenizer
from loaders.protocol import Generate, Toolbox
from loaders.runtime.constraint import Constraint
from loaders.runtime.grammar import Grammar
from loaders.runtime.prompt import Prompt
from loaders.runtime.sampling.candidates import Mask
from loaders.runtime.tools.call_grammar import CallGrammar
from loaders.runtime.tools.reader import CallReader


def constraint_with_tools(
    request: Generate,
    tokenizer: Tokenizer,
    prompt: Prompt,
    reader: CallReader,
    answer: list[Grammar],
) -> "Constraint | OpenedCalls":
    """`answer` has the request's own constraint, if any: the reply either meets it, or is calls."""
    toolbox = request.toolbox or Toolbox(())
    strict = {tool.name for tool in toolbox.tools if tool.strict}
    is_forced = toolbox.choice == "required"
    calls = CallGrammar(reader.calling, tokenizer, strict, is_forced=is_forced)
    if is_forced:
        style = prompt.style  # but for the headers of an answer, since there will be none
        headers = tuple(each for each in style.headers if each == style.after_closer)
        prompt = replace(prompt, style=replace(style, headers=headers))
        return Constraint([calls.whole(prompt.stop_strings)], tokenizer, prompt, "", calls.warnings)
    if not answer:
        return OpenedCalls(calls.from_name(), lambda: reader.open_call, calls.warnings)
    grammars = answer if request.prefill else [*answer, calls.whole(prompt.stop_strings)]
    return Constraint(grammars, tokenizer, prompt, request.prefill, calls.warnings)


class OpenedCalls:
    """Leaves the model free until it opens a call, and then holds it to that call's grammar."""

    is_answering = is_finished = False  # the reply's text knows these better

    def __init__(
        self,
        grammar: Grammar,
        open_call: Callable[[], str | None],
        warnings: list[str],
    ) -> None:
        self._fresh, self._open_call, self.warnings = grammar, open_call, warnings
        self._grammar: Grammar | None = None
        self._is_open = False

    @property
    def is_met(self) -> bool:
        return self._open_call() is None

    def allowed(self) -> Mask | None:
        written = self._open_call()
        if written is None:
            self._grammar = None
        elif not self._is_open:
            # The token that opened the call may have gone on, even to where no call leads.
            self._grammar = self._fresh.after_text(written.lstrip())
        self._is_open = written is not None
        allowed = self._grammar.allowed() if self._grammar else None
        return allowed if allowed is not None and allowed.any() else None

    def add(self, token: int) -> None:
        if self._grammar and not self._grammar.is_finished:
            self._grammar.add(token)

"""Renders tools, calls and results through a template. What it would drop, we write ourselves."""

import functools
import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace

from loaders.protocol import Message, Tool, count_opening_system
from loaders.reasoning import HARMONY, Style
from loaders.runtime.dialect import OPENING_TURN, Dialect
from loaders.runtime.template import ChatTemplate
from loaders.runtime.tools import definitions, turns
from loaders.runtime.tools.learning import Habits
from loaders.runtime.tools.syntax import OURS, in_our_syntax, with_channels


class ToolFormat:
    def __init__(
        self, template: ChatTemplate, dialect: Dialect, style: Style, controls: Collection[str]
    ) -> None:
        self._template, self._dialect = template, dialect
        self._habits = habits = Habits(template)
        self._in_full = functools.lru_cache(512)(functools.partial(definitions.in_full, habits))
        syntax = habits.syntax or OURS
        if habits.syntax and (end := habits.own_end) in controls:
            if syntax.tail:
                syntax = replace(syntax, end=end, tail=syntax.tail.removesuffix(end))
            elif syntax.again is None:
                syntax = replace(syntax, end=end, closer=syntax.closer.removesuffix(end))
        self.syntax = with_channels(syntax) if habits.syntax and style is HARMONY else syntax

    def render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        habits, messages = self._habits, turns.paired(messages)
        if tools and not (habits.syntax and habits.shows_tools):
            told = definitions.instructions(tools, self._example())
            messages.insert(count_opening_system(messages), told)
            tools = ()
        if not habits.syntax:
            return self._template.render(self._dialect.adapt(turns.as_plain_text(messages)))
        messages, asides = self._without_asides(self._in_order(messages))
        text = self._template.render_turns(
            [turns.turn_for(message, habits.blank) for message in messages],
            [turns.definition_of(self._in_full(tool)) for tool in tools] or None,
        )
        for mark, aside in asides.items():
            before, _, after = text.partition(mark)
            opener = next(filter(before.endswith, self.syntax.openers), "")
            before = before.removesuffix(opener) + self.syntax.aside.format(aside)
            text = before + opener + after.replace(mark, "")
        return text

    def _example(self) -> str:
        if not self._habits.syntax:
            return in_our_syntax(definitions.EXAMPLE)
        return self._habits.written(Message("assistant", "", calls=(definitions.EXAMPLE,)))

    def _in_order(self, messages: list[Message]) -> list[Message]:
        if self.syntax.again is None:
            messages = turns.one_at_a_time(messages)
        result: list[Message] = []
        needs_answer = not self._habits.takes_user_after_result
        for message in self._dialect.adapt(messages):
            last = result[-1].role if result else "system"
            # Some put the tools in the first turn, taking it for the user's.
            if message.role == "assistant" and len(result) == count_opening_system(result):
                result.append(Message("user", OPENING_TURN))
            elif (last, message.role) == ("tool", "user") and needs_answer:
                result.append(Message("assistant", OPENING_TURN))
            result.append(message)
        return result

    def _without_asides(self, messages: list[Message]) -> tuple[list[Message], dict[str, str]]:
        """Takes out the text before calls, if the template would lose or misplace it.

        A mark on the first call's name shows where in the prompt it belongs.
        """
        asides = {}
        for index, message in enumerate(messages):
            if message.calls and message.content and not self._habits.takes_aside:
                asides[mark := secrets.token_hex(16)] = message.content
                first, *others = message.calls
                calls = (replace(first, name=mark + first.name), *others)
                messages[index] = replace(message, content="", calls=calls)
        return messages, asides

"""Learns what a chat template accepts by trying it, and reshapes conversations to suit.

Templates raise on some orders of roles, and silently drop messages in others. After `adapt`,
the text of every message reaches the prompt.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from loaders.errors import LoadstoneError
from loaders.protocol import Message, count_opening_system
from loaders.runtime.template import ChatTemplate
from loaders.sandbox.templates import TemplateRefusal

OPENING_TURN = "..."  # stands in for the user where a template will not let the assistant begin


class Dialect:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        if _marker(0) not in template.render(_probe("user")):
            message = "The chat template leaves the user's message out of the prompt."
            raise LoadstoneError(message, "invalid_template")
        self._takes_system = self._keeps("system", "user")
        self._takes_late_system = self._keeps("system", "user", "assistant", "system", "user")
        self._takes_greeting = self._keeps("assistant", "user")
        self._takes_repeats = self._keeps("user", "user", "assistant", "assistant", "user")

    def adapt(self, messages: Sequence[Message]) -> list[Message]:
        opening = count_opening_system(messages)
        system, turns = _merge_repeats(messages[:opening]), list(messages[opening:])
        if not self._takes_late_system and any(turn.role == "system" for turn in turns):
            # Within the user's own turn: few models were trained on several in a row.
            turns = _merge_repeats([_as_user(t) if t.role == "system" else t for t in turns])
        if not self._takes_system or not turns:
            system, turns = [], [*map(_as_user, system), *turns]
        if not turns or (not self._takes_greeting and turns[0].role == "assistant"):
            turns.insert(0, Message("user", OPENING_TURN))
        if not self._takes_repeats or not self._takes_system:
            turns = _merge_repeats(turns)
        return system + turns

    def turn_endings(self) -> tuple[str, str]:
        """What follows the assistant's text: when it is last, and when the user speaks next."""
        try:
            last = self._template.render(_probe("user", "assistant"), open_reply=False)
            followed = self._template.render(_probe("user", "assistant", "user"))
        except TemplateRefusal:
            return "", ""
        between = followed.partition(_marker(1))[2].partition(_marker(2))[0]
        return last.partition(_marker(1))[2], between

    @functools.cached_property
    def gap(self) -> str:
        """The space, if any, that the model writes before its answer's first word."""
        try:
            opening = self._template.render(_probe("user"))
            answered = self._template.render(_probe("user", "assistant"), open_reply=False)
        except TemplateRefusal:
            return ""
        return " " if answered.startswith(f"{opening} {_marker(1)}") else ""

    def open_user_turn(self, messages: Sequence[Message]) -> str:
        """The conversation, up to where the text of the user's next turn would begin."""
        turn = Message("user", _marker(0))
        return self._template.render(self.adapt([*messages, turn])).rpartition(turn.content)[0]

    def after_user_turn(self) -> str:
        """What stands between the user's text and the assistant's."""
        return self._template.render(_probe("user")).rpartition(_marker(0))[2]

    def _keeps(self, *roles: str) -> bool:
        messages = _probe(*roles)
        try:
            prompt = self._template.render(messages)
        except TemplateRefusal:
            return False
        places = [prompt.find(message.content) for message in messages]
        return -1 not in places and places == sorted(places)


def _marker(index: int) -> str:
    return f"probe{index}text"


def _probe(*roles: str) -> list[Message]:
    return [Message(role, _marker(index)) for index, role in enumerate(roles)]


def _as_user(message: Message) -> Message:
    return Message("user", message.content)


def _merge_repeats(messages: Sequence[Message]) -> list[Message]:
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role != "tool":
            gap = "" if message.calls and not message.content else "\n\n"
            merged[-1] = replace(message, content=merged[-1].content + gap + message.content)
        else:
            merged.append(message)
    return merged

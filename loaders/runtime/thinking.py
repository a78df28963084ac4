"""Learns which choices about reasoning a chat template responds to, by trying them."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Message
from loaders.runtime.template import ChatTemplate
from loaders.sandbox.process import MAX_SECONDS
from loaders.sandbox.templates import TemplateRefusal

Variables = Mapping[str, Any]

# A template's variable, and its values for on and off.
SWITCHES = {
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "enable_reasoning": (True, False),
    "thinking_budget": (-1, 0),
}
EFFORT = "reasoning_effort"
LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
USUAL_LEVELS = ("low", "medium", "high")  # for a template that prints whatever it is given


def thinking_modes(source: str) -> dict[str, Variables]:
    """Each choice, with the variables that make it. A template that cannot be tried has none."""
    if not any(name in source for name in (*SWITCHES, EFFORT)):
        return {}
    try:
        render = _renderer(ChatTemplate(source))
        switch = _switch(source, render)
        levels = _levels(source, render, switch.get("on", {}))
    except (LoadstoneError, TimeoutError):  # the first reply says what is wrong with it
        return {}
    return {"off": switch["off"], **levels} if switch and levels else switch or levels


def _renderer(template: ChatTemplate) -> Callable[[Variables], str]:
    deadline = time.monotonic() + MAX_SECONDS

    def render(variables: Variables) -> str:
        """Empty if the template refuses them."""
        if time.monotonic() > deadline:
            raise TimeoutError
        try:
            return template.render([Message("user", "Hi")], **variables)
        except TemplateRefusal:
            return ""

    return render


def _switch(source: str, render: Callable[[Variables], str]) -> dict[str, Variables]:
    for name, (on, off) in SWITCHES.items():
        if name in source and len({render({name: on}), render({name: off})} - {""}) == 2:
            return {"on": {name: on}, "off": {name: off}}
    return {}


def _levels(source: str, render: Callable[[Variables], str], on: Variables) -> dict[str, Variables]:
    """Of several that give one prompt, a level that the template names stands for them."""
    if EFFORT not in source:
        return {}
    named = [level for level in LEVELS if f"'{level}'" in source.replace('"', "'")]
    by_prompt: dict[str, str] = {}
    for level in (*named, *reversed(USUAL_LEVELS)):
        by_prompt.setdefault(render({**on, EFFORT: level}), level)
    found = [level for prompt, level in by_prompt.items() if prompt]
    return {
        "off" if level == "none" else level: {**on, EFFORT: level}
        for level in LEVELS
        if level in found and len(found) > 1
    }

"""Learns how a chat template writes calls, by giving it some and looking at the result."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loaders.protocol import Message, Tool, ToolCall
from loaders.runtime.template import ChatTemplate
from loaders.runtime.tools.notations import Json, Notation, Quoted, Tagged
from loaders.runtime.tools.scanner import ID, TAG, Mismatch, Scanner, Unfinished, atoms
from loaders.runtime.tools.schemas import as_json
from loaders.runtime.tools.syntax import Syntax
from loaders.runtime.tools.turns import definition_of, turn_for
from loaders.sandbox.templates import TemplateRefusal

MAX_CALL = 1_000  # characters of a tiny call; the patterns below are slow on a long text
NAME = "probename"
_QUESTION, _ANSWER = Message("user", "probequestion"), Message("assistant", "probeanswer")
_RESULT = Message("tool", "proberesult", name=NAME, call_id=ID)
_SIMPLE = {"probez": "probeone", "probea": "probetwo"}
_AWKWARD = {"text": 'a "b"\nc', "count": 2, "nested": {"list": [1.5, "x", True]}}
_TOOL = Tool(NAME, "probeabout", as_json({"type": "object", "properties": {}}))
_JSON = re.compile(r'\{\s*"probe[az]":\s*"probe\w+",\s*"probe[az]":\s*"probe\w+"\s*}')
_QUOTED = re.compile(r"\{probe([az]):(\S+?)probe(?:one|two)\2,probe[az]:\2probe(?:one|two)\2}")
_TAGGED = re.compile(r"(.+?)probez(.+?)probeone(.+?)probea\2probetwo", re.DOTALL)


class Habits:
    """What a template does with tools. It has no `syntax` if its calls cannot be read back."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        call = _calling(_SIMPLE)
        # Some write an empty turn for an empty text, and others fail on None.
        sizes = {blank: len(self._render([_QUESTION, call], _TOOL, blank)) for blank in ("", None)}
        self.blank = None if 0 < sizes[None] < sizes[""] else ""
        self.shows_tools = _TOOL.description in self.render([_QUESTION])
        self.takes_user_after_result = self._keeps(call, _RESULT, Message("user", "probemore"))
        worded = replace(call, content="probeaside")
        self.takes_aside = self._keeps(worded, _RESULT, _ANSWER, Message("user", "probemore"))
        self.syntax = self._learn() if self._keeps(call, _RESULT, _ANSWER) else None

    def render(self, messages: Sequence[Message], tool: Tool = _TOOL) -> str:
        """Empty if the template refuses."""
        return self._render(messages, tool, self.blank)

    def _render(self, messages: Sequence[Message], tool: Tool, blank: str | None) -> str:
        turns = [turn_for(message, blank) for message in messages]
        try:
            return self._template.render_turns(turns, [definition_of(tool)], open_reply=False)
        except TemplateRefusal:
            return ""

    def written(self, message: Message) -> str:
        """What the model would write for this turn, short of its usual end."""
        opening, _, ending = self.render([_QUESTION, _ANSWER]).partition(_ANSWER.content)
        opening = opening.partition(_QUESTION.content)[2]
        text = self.render([_QUESTION, message]).partition(_QUESTION.content)[2]
        text = text.removeprefix(_shared_start(opening, text))
        return text.rstrip().removesuffix(ending.strip())

    def _keeps(self, *messages: Message) -> bool:
        prompt = self.render([_QUESTION, *messages])
        words = [word for m in messages for word in (m.content, "probeone" if m.calls else "")]
        places = [prompt.find(word) for word in words if word]
        return -1 not in places and places == sorted(places)

    def _learn(self) -> Syntax | None:
        opener, _, rest = self.written(_calling(_SIMPLE)).partition(NAME)
        if not opener.strip() or not (parts := _split(rest)):
            return None
        middle, notation, after = parts
        syntax = Syntax((opener,), _with_and_without_id(middle), notation, after)
        both = self.written(_calling(_SIMPLE, _SIMPLE)).split(NAME)
        if len(both) == 3 and (first := _split(both[1])):
            closer = _shared_start(first[2], after)
            again, tail = first[2].removeprefix(closer), after.removeprefix(closer)
            # Some templates leave out what comes before the first call, after the first turn.
            is_own = TAG.match(again.strip()) and again.strip() != opener.strip()
            openers = (opener, again.strip()) if is_own else (opener,)
            syntax = replace(syntax, openers=openers, closer=closer, again=again, tail=tail)
        return self._checked(replace(syntax, aside="{}") if TAG.match(opener) else syntax)

    def _checked(self, syntax: Syntax) -> Syntax | None:
        scanner = Scanner(self.written(_calling(_AWKWARD)))
        try:
            scanner.one_of(syntax.openers)
            return syntax if syntax.read(scanner, {NAME: {}}) == (NAME, _AWKWARD) else None
        except (Mismatch, Unfinished):
            return None

    @property
    def own_end(self) -> str:
        """The last tag of a turn of calls, if it does not end as other turns do."""
        call = _calling(_SIMPLE)
        written = self.written(call)
        return atoms(written)[-1] if self.render([_QUESTION, call]).endswith(written) else ""


def _calling(*arguments: dict[str, Any]) -> Message:
    calls = (ToolCall(ID, NAME, as_json(each)) for each in arguments)
    return Message("assistant", "", calls=(*calls,))


def _split(text: str) -> tuple[str, Notation, str] | None:
    """What follows a call's name: the middle, the notation of the arguments, and the rest."""
    if len(text) > MAX_CALL:
        return None
    if found := _JSON.search(text):
        return text[: found.start()], Json(), text[found.end() :]
    if found := _QUOTED.search(text):
        return text[: found.start()], Quoted(found[2], found[1] == "a"), text[found.end() :]
    if found := _TAGGED.match(text):
        before_key = _shared_end(found[1], found[3])
        tags = (before_key, found[2], found[3].removesuffix(before_key))
        if all(tag.strip() for tag in tags):
            rest = text[found.end() :].removeprefix(tags[2])
            return found[1].removesuffix(before_key), Tagged(*tags), rest
    return None


def _with_and_without_id(middle: str) -> tuple[str, ...]:
    """An id is the server's to give, so a model may leave it out."""
    return (*dict.fromkeys([middle, re.sub(f"(?:{TAG.pattern}){ID}", "", middle)]),)


def _shared(one: list[str], other: list[str]) -> list[str]:
    pairs = enumerate(zip(one, other, strict=False))
    return one[: next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))]


def _shared_start(one: str, other: str) -> str:
    return "".join(_shared(atoms(one), atoms(other)))


def _shared_end(one: str, other: str) -> str:
    return "".join(reversed(_shared(atoms(one)[::-1], atoms(other)[::-1])))

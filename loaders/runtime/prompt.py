"""Turns messages into a prompt's tokens, and works out what ends the reply."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from loaders import reasoning
from loaders.protocol import Generate, Message, Toolbox, well_formed
from loaders.runtime.dialect import Dialect
from loaders.runtime.engine import Engine
from loaders.runtime.template import ChatTemplate
from loaders.runtime.thinking import thinking_modes
from loaders.runtime.tools.checking import callable_schemas, guarded_message, guarded_tool
from loaders.runtime.tools.format import ToolFormat
from loaders.runtime.tools.reader import Calling
from loaders.runtime.tools.scanner import TAG
from loaders.runtime.tools.turns import as_plain_text, paired
from loaders.sampling import constraint_of

# For base models, which come with no template.
PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{{ labels[message.role] }}{{ message.content }}\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ labels.assistant | trim }}{% endif %}"
)
NO_TEMPLATE = (
    "This model has no chat template, so it was given a plain transcript to continue. "
    "It may be a base model that was never trained to chat."
)

# A noncharacter. Put inside a control token's text in a message, it marks that text as plain.
_BREAK = "\ufdd0"


@dataclass(frozen=True)
class Prompt:
    """A text for the model to go on from, and how to read what it adds."""

    text: str
    tokens: list[int]
    end_tokens: frozenset[int]
    stop_strings: tuple[str, ...] = ()
    style: reasoning.Style = reasoning.THINK
    is_answering: bool = False  # all that follows is the answer, as it comes
    thought: str = ""  # unfinished reasoning that it ends in
    written: int = 0  # how many of its last tokens are the reply so far
    owes_space: bool = False  # one was taken off its end, which the model will most likely write
    warnings: tuple[str, ...] = ()
    calling: Calling | None = None  # if the reply may call tools
    banned: tuple[int, ...] = ()  # tokens that the reply may not have


class PromptFormat:
    """One chat template, joined to one model's vocabulary."""

    def __init__(
        self,
        engine: Engine,
        source: str | None = None,
        speakers: Sequence[str] = (),
        thinking: str | None = None,
    ) -> None:
        self._engine = engine
        self._vocabulary = vocabulary = engine.info.vocabulary
        self._is_plain = not (source or vocabulary.template)
        source = source or vocabulary.template or PLAIN_TEMPLATE
        longest_first = sorted(filter(None, vocabulary.control_tokens), key=len, reverse=True)
        self._controls = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._labels = _labels([self._guard(" ".join(name.split())) for name in speakers])
        mode = thinking_modes(source).get(thinking, {}) if thinking else {}
        self._template = ChatTemplate(
            source, vocabulary.bos_token, vocabulary.eos_token, labels=self._labels, **mode
        )
        self._dialect = Dialect(self._template)
        self._style = reasoning.style_of(source)
        warnings = (NO_TEMPLATE,) if self._is_plain else ()
        self._blank = Prompt("", [], *self._find_endings(), self._style, warnings=warnings)
        # Fitting a long chat measures the same messages for every reply.
        self.measure = functools.lru_cache(maxsize=32_768)(self._measure)

    def build(self, messages: Sequence[Message], request: Generate | None = None) -> Prompt:
        """`request` says whose turn comes next, and how much of it is written already."""
        request = request or Generate(())
        self._template.now = datetime.fromisoformat(request.now) if request.now else datetime.now()
        guarded = [guarded_message(each, self._guard) for each in messages]
        answer, thought = self._guard(request.prefill), self._guard(request.thought)
        if request.role == "user":
            opening = self._dialect.open_user_turn(as_plain_text(paired(guarded)))
            text, prompt = opening + answer, self._users_turn()
        else:
            opening, prompt = self._assistants_turn(guarded, request)
            text = self._style.resumed(opening, thought, answer, self._dialect.gap)
            unfinished = "" if answer else well_formed(request.thought)
            prompt = replace(prompt, is_answering=bool(answer), thought=unfinished)
        kept = without_last_space(text, request)
        tokens = with_bos(self._engine, self._encode(kept))
        before = with_bos(self._engine, self._encode(opening)) if answer or thought else tokens
        return replace(
            prompt,
            text=kept.replace(_BREAK, ""),
            tokens=tokens,
            written=max(0, len(tokens) - len(before)),
            owes_space=kept != text,
        )

    @functools.cached_property
    def _tools(self) -> ToolFormat:
        controls = self._vocabulary.control_tokens
        return ToolFormat(self._template, self._dialect, self._style, controls)

    def _assistants_turn(self, messages: list[Message], request: Generate) -> tuple[str, Prompt]:
        """A model that may call no tool is not told of any."""
        toolbox = request.toolbox or Toolbox(())
        if not (schemas := callable_schemas(toolbox)):
            if any(each.calls or each.role == "tool" for each in messages):
                return self._tools.render(messages, ()), self._without_calls(toolbox)
            return self._template.render(self._dialect.adapt(messages)), self._blank
        tools = [guarded_tool(tool, self._guard) for tool in toolbox.tools]
        syntax, controls = self._tools.syntax, self._vocabulary.control_tokens
        ends = self._blank.end_tokens | ({controls[syntax.end]} if syntax.end else set())
        is_forced = toolbox.choice == "required" or bool(constraint_of(request.sampling))
        calling = Calling(syntax, schemas, toolbox.parallel, is_forced)
        prompt = replace(self._blank, end_tokens=ends, calling=calling)
        return self._tools.render(messages, tools), prompt

    def _without_calls(self, toolbox: Toolbox) -> Prompt:
        """Earlier calls tempt a model to make another. A token that opens one can be denied it."""
        if toolbox.choice != "none":
            return self._blank
        tag = TAG.match(self._tools.syntax.openers[0])
        tokens = self._engine.encode(tag[0]) if tag else []
        return replace(self._blank, banned=(*tokens,) if len(tokens) == 1 else ())

    def _users_turn(self) -> Prompt:
        """It also ends where the model starts to reason, which only the assistant does."""
        ending = self._dialect.after_user_turn()
        controls, blank = self._vocabulary.control_tokens, self._blank
        tokens = blank.end_tokens | {controls[text] for text in self._controls.findall(ending)}
        words = self._controls.split(ending)[0].rstrip()
        strings = filter(None, (words, self._style.opener, self._style.closer, *blank.stop_strings))
        return replace(blank, end_tokens=tokens, stop_strings=(*strings,), is_answering=True)

    def _measure(self, text: str) -> int:
        return len(encode_plain(self._engine, text))

    def _guard(self, content: str, *, is_name: bool = False) -> str:
        """Keeps a message from ending its own turn by spelling a control token.

        A template may close a name with a bracket, which must not complete one either.
        """
        text = self._controls.sub(lambda found: _BREAK.join(found[0]), well_formed(content))
        return text + _BREAK if is_name and re.search(r"[<\[]", text) else text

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
        elif self._is_plain:
            strings = tuple(f"\n{label.strip()}" for label in self._labels.values() if label)
        elif ending:
            strings = (ending,)
        # A model may forget to end its turn, and go straight on to open the user's.
        openers = self._controls.findall(between)
        tokens |= {controls[text] for text in openers if not self._style.uses(text)}
        # One token can end a turn in one family and only end the reasoning in another.
        tokens -= {controls.get(self._style.closer)}
        return frozenset(tokens), strings


def encode_plain(engine: Engine, text: str) -> list[int]:
    return engine.encode(well_formed(text), controls=False)


def with_bos(engine: Engine, tokens: list[int]) -> list[int]:
    vocabulary = engine.info.vocabulary
    bos = vocabulary.control_tokens.get(vocabulary.bos_token)
    is_due = vocabulary.adds_bos and tokens[:1] != [bos]
    return [bos, *tokens] if is_due and bos is not None else tokens


def without_last_space(text: str, request: Generate) -> str:
    """A space belongs to the next word's token. After one on its own, models write nonsense."""
    if not request.resumes or constraint_of(request.sampling):
        return text
    return text[:-1] if re.fullmatch(r"\S ", text[-2:]) else text


def _labels(speakers: Sequence[str]) -> dict[str, str]:
    """What opens each role's lines in a plain transcript. A story's own text needs no label."""
    user, assistant = speakers or ("User", "Assistant")
    system = "" if speakers else "System: "
    return {"user": f"{user}: ", "assistant": f"{assistant}: ", "system": system}

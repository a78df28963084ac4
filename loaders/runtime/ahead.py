"""Works out how a chat's next prompt will begin, before its last message has been typed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low

from loaders.errors import LoadstoneError
from loaders.protocol import UNTYPED, Generate, Message, count_opening_system, shared_length
from loaders.runtime.context import check_fit, fit_messages
from loaders.runtime.engine import EngineInfo
from loaders.runtime.extensions import RequestHooks
from loaders.runtime.prompt import Prompt, PromptFormat
from loaders.sampling import Sampling

# Stand-ins for what will be typed. No tokenizer begins the two alike.
WORD, OTHER = "and ", "(1)"
RECENT_QUESTIONS = 3


def known_start(
    request: Generate, form: PromptFormat, info: EngineInfo, hooks: RequestHooks
) -> tuple[Generate, Prompt]:
    """A request that only reads, and the tokens that the prompt has whatever is typed.

    The chat is cut as it would be for a message about as long as the user's last few.
    """
    likely = _filled(request.messages, _likely_text(request.messages, form))
    prompt, kept, _ = fit_messages(replace(request, messages=likely), form, info.context, hooks)
    check_fit(prompt, request, info.context)
    unfilled = dict(zip(likely, request.messages, strict=True))
    others = _others([unfilled[each] for each in kept], request, info)
    length = min(shared_length(prompt.tokens, form.build(each, request).tokens) for each in others)
    if not length:
        raise LoadstoneError("Nothing of the next prompt is known yet.", "invalid_request")
    reading = replace(request, sampling=Sampling(max_tokens=0), prefill="")
    return reading, Prompt("", prompt.tokens[:length], frozenset())


def _likely_text(messages: Sequence[Message], form: PromptFormat) -> str:
    asked = [m.content for m in messages if m.role == "user" and UNTYPED not in m.content]
    tokens = median_low([*map(form.measure, asked[-RECENT_QUESTIONS:])] or [0])
    return WORD * max(1, tokens * 100 // form.measure(WORD * 100))


def _others(
    messages: Sequence[Message], request: Generate, info: EngineInfo
) -> Iterator[Sequence[Message]]:
    """What else the chat may come to."""
    yield _filled(messages, OTHER)
    # One token too many loses all of a cache that cannot rewind, and lore may come or go.
    if not info.can_rewind:
        for index in range(count_opening_system(messages), len(messages)):
            message = messages[index]
            has_files = message.content != UNTYPED and not request.speakers
            if message.role == "system" or (UNTYPED in message.content and not has_files):
                yield [*messages[:index], Message("user", OTHER)]
                yield [*messages[:index], Message("system", OTHER), Message("user", OTHER)]
                return


def _filled(messages: Sequence[Message], text: str) -> tuple[Message, ...]:
    return tuple(replace(each, content=each.content.replace(UNTYPED, text)) for each in messages)

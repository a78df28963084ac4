"""Fits a conversation into the context, or says why it does not fit."""

from collections.abc import Sequence
from dataclasses import replace

from loaders.cuts import find_cuts
from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Message, before_results, count_opening_system
from loaders.runtime.extensions import RequestHooks
from loaders.runtime.prompt import Prompt, PromptFormat

TURN_OVERHEAD = 5  # about what a template wraps around a message, in tokens
ROOM_FOR_NEWEST = 16  # the context is this many times as long


def fit_prompt(
    request: Generate, form: PromptFormat, context: int, hooks: RequestHooks
) -> tuple[Prompt, int]:
    """The prompt, and how many messages were left out of it."""
    if not request.trim:
        prompt = form.build(request.messages, request)
        if len(prompt.tokens) >= context:
            prompt = form.build([m for m in request.messages if not m.optional], request)
        return prompt, 0
    if request.resumes and (request.prefill or request.thought):
        # The turns that the reply began with are in the cache, and stay while there is room.
        unwritten = replace(request, prefill="", thought="")
        _, kept, dropped = fit_messages(unwritten, form, context, hooks)
        prompt = form.build(kept, request)
        if len(prompt.tokens) <= context - _allowance(request, context // 16):
            return prompt, dropped
        if request.prefill:  # the reasoning has done its work, and gives way before any turn
            request = replace(request, thought="")
    prompt, _, dropped = fit_messages(request, form, context, hooks)
    return prompt, dropped


def check_fit(prompt: Prompt, request: Generate, context: int) -> None:
    size, advice = len(prompt.tokens), "Shorten the text"
    if not size:
        raise LoadstoneError("The prompt is empty.", "invalid_request")
    if size < context:
        return
    if not request.trim:
        subject = "The prompt is"
    elif request.resumes and request.role == "assistant":
        subject = "This reply cannot go on: even without older turns, it and its question are"
        advice = "Ask for the rest in a new message"
    else:
        subject = "Even without older turns, the instructions and the newest message are"
    raise LoadstoneError(
        f"{subject} {size} tokens, and the context holds {context}, reply included. "
        f"{advice}, or load the model with a larger context.",
        "context_length_exceeded",
        "text" if request.is_raw else "messages",
    )


def _allowance(request: Generate, most: int) -> int:
    return min(request.sampling.max_tokens or most, most)


def fit_messages(
    request: Generate, form: PromptFormat, context: int, hooks: RequestHooks
) -> tuple[Prompt, Sequence[Message], int]:
    """Keeps the opening system messages, and the turns from the earliest cut that fits."""
    budget = context - _allowance(request, context // 4)

    def size_of(message: Message) -> int:
        calls = sum(form.measure(call.name + call.arguments) for call in message.calls)
        return form.measure(message.content) + calls + TURN_OVERHEAD

    def budget_for(messages: Sequence[Message]) -> int:
        """The newest message and the lore near it are given their room, even if they need less.

        So the cut is known before they are, and does not move back when lore goes.
        """
        turns = messages[count_opening_system(messages) :]
        asked = [each for each in turns if each.role != "system"][-1:]
        passing = [m for m in turns if m.role == "system"] + [m for m in asked if m.role == "user"]
        return budget - max(0, context // ROOM_FOR_NEWEST - sum(map(size_of, passing)))

    if sum(map(size_of, request.messages)) <= 2 * context:
        prompt = form.build(request.messages, request)
        if len(prompt.tokens) <= budget_for(request.messages):
            return prompt, request.messages, 0
    messages = [message for message in request.messages if not message.optional]
    opening, sizes = count_opening_system(messages), [*map(size_of, messages)]
    cuts = find_cuts(messages, sizes, opening, step=context // 4)
    if sum(sizes) > budget and (chosen := hooks.cut_chat(messages, sizes, budget)) is not None:
        chosen = max(before_results(messages, chosen), opening)
        cuts = [chosen, *(cut for cut in cuts if cut > chosen)]  # ours, if that is not enough
    remaining, counted = sum(sizes), opening
    for cut in cuts:
        remaining, counted = remaining - sum(sizes[counted:cut]), cut
        if remaining > 2 * context and cut != cuts[-1]:
            continue  # not worth rendering
        prompt = form.build(kept := [*messages[:opening], *messages[cut:]], request)
        # The turn before the newest is worth a shorter reply: "continue" means nothing without it.
        is_last_chance = cut != cuts[-1] and cut >= cuts[-2]
        if len(prompt.tokens) <= (
            max(budget, context - context // 16) if is_last_chance else budget_for(kept)
        ):
            break
    return prompt, kept, cut - opening

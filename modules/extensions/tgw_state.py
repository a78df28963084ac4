"""Turns a reply's settings and messages into text-generation-webui's dicts, and back."""

import ast
import html
from collections.abc import Mapping, Sequence
from typing import Any

from loaders.protocol import Message
from loaders.sampling import Sampling
from loaders.settings import declared
from modules.extensions.hooks import Turn

GREETING = "<|BEGIN-VISIBLE-CHAT|>"  # stands in the user's half of a greeting's pair

# Ours -> theirs, where they differ.
_NAMES = {
    "max_tokens": "max_new_tokens",
    "stop": "custom_stopping_strings",
    "banned_tokens": "custom_token_bans",
    "grammar": "grammar_string",
}
# Keys that scripts read, at that app's defaults. DRY's and XTC's are set if the reply sets them.
_USUAL = {
    "mode": "chat-instruct",
    "stream": True,
    "do_sample": True,
    "add_bos_token": True,
    "skip_special_tokens": True,
    "encoder_repetition_penalty": 1,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "dry_multiplier": 0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_sequence_breakers": r'"\n", ":", "\"", "*"',
    "xtc_probability": 0,
    "xtc_threshold": 0.1,
    "negative_prompt": "",
    "custom_system_message": "",
    "start_with": "",
}


def state_for(turn: Turn) -> dict[str, Any]:
    sampling, card, settings = turn.sampling, turn.cast.character, declared(Sampling)
    values = {name: getattr(sampling, name) for name in settings}
    for name, value in values.items():
        if isinstance(value, tuple):  # that app keeps these in text boxes
            values[name] = settings[name].text(value)
    values |= {
        "seed": -1 if sampling.seed is None else sampling.seed,
        "max_tokens": sampling.max_tokens or turn.context,
        "sampler_priority": "\n".join(sampling.sampler_priority),
    }
    earlier, newest = split_chat(turn.messages)
    return {
        **_USUAL,
        **{_NAMES.get(name, name): value for name, value in values.items()},
        **sampling.extra,
        "auto_max_new_tokens": not sampling.max_tokens,
        "truncation_length": turn.context,
        "name1": turn.cast.persona.name,
        "user_bio": turn.cast.persona.description,
        "name2": card.name if card else "AI",
        "character_menu": card.name if card else "Assistant",
        "context": card_changes(turn).get("description", card.text("description") if card else ""),
        "greeting": card.text("first_mes") if card else "",
        "unique_id": turn.chat_id,
        "history": as_history(earlier),
        "textbox": newest[0].content if newest else "",
    }


def card_changes(turn: Turn) -> dict[str, Any]:
    """The fields that the character_cards extension uses in place of the card's, for one reply."""
    changes: dict[str, Any] = turn.state.setdefault("character_cards", {})
    return changes


def sampler_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """By our names. Those that are no sampler's are ignored later."""
    ours = {theirs: name for name, theirs in _NAMES.items()}
    changed = {ours.get(key, key): each for key, each in after.items() if each != before.get(key)}
    if isinstance(stop := changed.get("stop"), str):
        changed["stop"] = ast.literal_eval(f"[{stop.strip().lstrip(',')}]")
    return changed if after.get("do_sample", True) else changed | {"temperature": 0}


def split_chat(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """The turns so far, and the user's new message, which that app keeps out of the history."""
    turns = [message for message in messages if _is_spoken(message)]
    return (turns[:-1], turns[-1:]) if turns and turns[-1].role == "user" else (turns, [])


def with_calls(turns: Sequence[Message], original: Sequence[Message]) -> list[Message]:
    """Pairs have no place for tool calls. Each goes back as far from the end as it was."""
    result, left = [], [*turns]
    for message in reversed(original):
        if not left:
            break
        if _is_spoken(message):
            turn = left.pop()
            result.append(message if turn == Message(message.role, message.content) else turn)
        elif message.role != "system":
            result.append(message)
    return left + result[::-1]


def _is_spoken(message: Message) -> bool:
    return message.role in ("user", "assistant") and not message.calls


def as_history(turns: Sequence[Message]) -> dict[str, Any]:
    pairs: list[list[str]] = []
    for message in turns:
        if message.role == "user":
            pairs.append([message.content, ""])
        elif pairs and not pairs[-1][1]:
            pairs[-1][1] = message.content
        else:
            pairs.append(["" if pairs else GREETING, message.content])
    visible = [["" if text == GREETING else html.escape(text) for text in pair] for pair in pairs]
    return {"internal": pairs, "visible": visible, "metadata": {}}


def as_messages(history: Mapping[str, Any]) -> list[Message]:
    return [
        Message(role, text)
        for pair in history["internal"]
        for role, text in zip(("user", "assistant"), pair, strict=False)
        if text and text != GREETING
    ]

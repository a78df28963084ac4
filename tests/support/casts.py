"""Passes a chat through the real app hooks, with no model: a token is a word."""

from loaders.protocol import Message
from loaders.sampling import Sampling
from modules.characters.card import Card, Cast, Persona
from modules.chat.turns import TurnHooks
from modules.extensions.hooks import Turn


def chat(*texts):
    """They take turns, and the user speaks last. A `Message` stays as it is."""
    roles = ("assistant", "user")
    return [
        text if isinstance(text, Message) else Message(roles[(len(texts) - index) % 2], text)
        for index, text in enumerate(texts)
    ]


def count_words(texts):
    return [len(text.split()) for text in texts]


def hooks_for(extensions, messages=(), *, card=None, books=(), bio="", seed=1, **turn):
    character = None if card is None else Card({"name": "Ivo", **card})
    usual = {"source": "chat", "chat_id": "a", "context": 4000, "count_tokens": count_words}
    usual |= {"sampling": Sampling(seed=seed), "messages": tuple(messages), "model": "tiny"}
    cast = Cast(character, Persona("Ada", bio), tuple(books))
    return TurnHooks(extensions, Turn(cast=cast, **usual | turn))


def request_for(extensions, messages, **options):
    """A failing extension is left out with only a warning, so there must be none."""
    hooks = hooks_for(extensions, messages, **options)
    hooks.change_sampling()
    request = hooks.request(messages)
    assert hooks.warnings == []
    return request


def entry(content, keys=(), more=None, **fields):
    """`more` is SillyTavern's fields."""
    keys = [keys] if isinstance(keys, str) else list(keys)
    return {"content": content, "keys": keys, "use_regex": True, "extensions": more, **fields}


def book(*entries, **fields):
    return {"entries": list(entries), **fields}

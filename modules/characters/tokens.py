"""How much of the context a character takes, as its editor shows it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from modules.characters.editing import Form, rows

PERMANENT = ("description", "personality", "scenario", "system_prompt", "post_history_instructions")
BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Tokens:
    permanent: int  # in every prompt, however long the chat
    greeting: int
    examples: int
    lore: int  # all the entries that wait for a key


def count(form: Form, count_tokens: Callable[[Sequence[str]], Sequence[int]]) -> Tokens:
    entries = [entry for entry in rows(form, "entry").values() if "enabled" in entry]
    constant = [entry["content"] for entry in entries if "constant" in entry]
    parts = (
        [*(form[name] for name in PERMANENT), *constant],
        [form["first_mes"]],
        [form["mes_example"]],
        [entry["content"] for entry in entries if "constant" not in entry],
    )
    texts = ["\n".join(filter(None, part)) for part in parts]
    named = [re.sub(r"(?i)\{\{char\}\}|<bot>", lambda _: form["name"], text) for text in texts]
    return Tokens(*count_tokens(named))


def estimate(texts: Sequence[str]) -> list[int]:
    return [-(-len(text.encode()) // BYTES_PER_TOKEN) for text in texts]

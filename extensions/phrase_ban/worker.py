"""Bans each token that would complete a phrase, however the phrase's beginning was tokenised."""

import codecs
import functools
import unicodedata
from collections.abc import Sequence

import numpy as np

from loaders.hooks import LoadstoneError, Logits, Processor, Request, Settings, Tokenizer, hook

from .phrases import Phrases

MAX_PHRASE = 200  # characters; each of a phrase's beginnings is kept

_phrases_for = functools.lru_cache(maxsize=1)(Phrases)  # it reads the whole vocabulary


@hook
def logits_processor(
    request: Request, tokenizer: Tokenizer, settings: Settings
) -> Processor | None:
    lines = {line.strip() for text in settings["phrases"] for line in text.splitlines()} - {""}
    if not lines:
        return None
    if len(longest := max(lines, key=len)) > MAX_PHRASE:
        raise LoadstoneError(f"{longest[:40]!r}... is longer than {MAX_PHRASE} characters.")
    # An accent can be part of its letter, or a character after it.
    forms = {unicodedata.normalize(form, line) for line in lines for form in ("NFC", "NFD")}
    unseen = tokenizer.control_ids | request.end_ids
    phrases = _phrases_for(tokenizer, unseen, frozenset(form.casefold() for form in forms))
    decoder, text = codecs.getincrementaldecoder("utf-8")("replace"), ""
    # The prompt's end counts, because it may hold the reply's first words.
    read = max(0, len(request.prompt_ids) - 4 * phrases.longest)

    def process(token_ids: Sequence[int], logits: Logits) -> Logits:
        nonlocal read, text
        new = b"".join(tokenizer.pieces[each] for each in token_ids[read:] if each not in unseen)
        read, text = len(token_ids), (text + decoder.decode(new).casefold())[-phrases.longest :]
        logits[phrases.completing(text, decoder.getstate()[0])] = -np.inf
        return logits

    return process

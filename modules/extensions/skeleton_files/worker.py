"""Runs beside the model, on every local loader. loaders/hooks.py lists the hooks."""

from collections.abc import Sequence

from loaders.hooks import Logits, Processor, Settings, Tokenizer, hook


@hook
def logits_processor(tokenizer: Tokenizer, settings: Settings) -> Processor:
    """Once per request, so whatever is kept in here belongs to that request alone."""
    spellings = (tokenizer.encode(f" {word}") for word in settings["words"])
    banned = [ids[0] for ids in spellings if len(ids) == 1]  # a first token begins other words too

    def process(token_ids: Sequence[int], logits: Logits) -> Logits:
        logits[banned] = float("-inf")
        return logits

    return process

"""Runs beside the model, on every local loader. loaders/hooks.py lists the hooks."""

from collections.abc import Sequence

from loaders.hooks import Logits, Processor, Settings, Tokenizer, hook


@hook
def logits_processor(tokenizer: Tokenizer, settings: Settings) -> Processor:
    """Once per request, so whatever is kept in here belongs to that request alone."""
    banned = [tokenizer.encode(f" {word}")[0] for word in settings["words"]]

    def process(token_ids: Sequence[int], logits: Logits) -> Logits:
        logits[banned] = float("-inf")
        return logits

    return process

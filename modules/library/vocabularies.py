"""Tells cheaply whether two models spell their tokens differently."""

from contextlib import suppress

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json
from modules.library.gguf_header import read_gguf_tokens
from modules.library.inspection import Model

# Past the bytes and the control tokens, which unrelated vocabularies share and related ones rename.
SAMPLE = range(1500, 2000)


def sample_tokens(model: Model) -> list[str]:
    """Empty if they cannot be had cheaply, or the vocabulary is tiny."""
    with suppress(LoadstoneError, OSError):
        if model.facts.format == "gguf":
            return read_gguf_tokens(model.path, SAMPLE.stop)[SAMPLE.start :]
        match read_json(model.path / "tokenizer.json"):
            case {"model": {"vocab": dict(ids)}}:
                texts = (text for text, id_ in ids.items() if id_ in SAMPLE)
                return sorted(texts, key=ids.__getitem__)
    return []

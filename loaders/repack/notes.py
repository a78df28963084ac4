"""Our own GGUF keys, for facts that the standard keys cannot hold. Other programs ignore them."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from loaders.model_folder import json_object
from loaders.model_forms import is_count

# The model has a sliding window of this size, which llama.cpp would ignore beyond it.
CONTEXT_LIMIT_KEY = "loadstone.context_limit"
TOKENIZER_KEY = "loadstone.tokenizer"
_TOKEN_TYPES = [str, int, bool, bool, bool]
_FORM = {
    "added": [lambda token: isinstance(token, list) and [*map(type, token)] == _TOKEN_TYPES],
    "end_tokens": [is_count],
    "bos_token": str,
    "composes": bool,
    "space_before": str,
}


class AddedToken(NamedTuple):
    text: str
    id: int
    is_control: bool
    strips_left: bool  # it swallows the white space on that side
    strips_right: bool


@dataclass(frozen=True)
class TokenizerNotes:
    """llama.cpp would guess some of this from the names of tokens, and cannot do the rest."""

    added: list[AddedToken]
    end_tokens: list[int]
    bos_token: str
    composes: bool  # it applies Unicode's NFC
    # Which stretches between added tokens get a space in front if they have none: first or always.
    space_before: str

    def dumps(self) -> str:
        return json.dumps(dataclasses.asdict(self), separators=(",", ":"))

    @classmethod
    def loads(cls, text: str) -> "TokenizerNotes":
        """The file may be a stranger's."""
        fields = json_object(text.encode(), Path(TOKENIZER_KEY), _FORM)
        fields["added"] = [AddedToken(*token) for token in fields["added"]]
        return cls(**{name: fields[name] for name in _FORM})

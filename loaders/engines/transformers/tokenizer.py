"""A model folder's tokenizer, with the bytes behind each token.

Several loaders use it. Transformers is needed only for a folder that has no tokenizer.json.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers

from loaders.engines.transformers.auto_tokenizer import auto_tokenizer
from loaders.errors import LoadstoneError
from loaders.model_folder import damaged, read_json
from loaders.runtime.vocabulary import read_vocabulary

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Tokenizer:
    def __init__(self, folder: Path, *, is_trusted: bool = False) -> None:
        # tokenizer.json is what the model was trained with. AutoTokenizer rebuilds it from a
        # class and can lose steps: SmolLM2's splitting of digits, for one.
        description = read_json(folder / "tokenizer.json") or _convert(folder, is_trusted)
        text = json.dumps(_readable(description))
        try:
            self._backend = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # the library has no class of its own
            raise damaged(folder / "tokenizer.json", f"cannot be read ({error})") from error
        self._backend.no_truncation()
        self._backend.no_padding()
        size = max(self._backend.get_vocab().values(), default=0) + 1
        self.vocabulary = replace(read_vocabulary(folder, description), size=size)
        self._backend.add_special_tokens(
            [
                token["content"]
                for token in description["added_tokens"]
                if token["content"] in self.vocabulary.control_tokens and not token["special"]
            ]
        )
        self._added = {
            token["id"]: token["content"]
            for token in description["added_tokens"]
            if token["special"] or token["content"].strip("▁")  # but Gemma's runs of spaces
        }
        self._byte_level = '"ByteLevel"' in json.dumps(description.get("decoder"))
        self._byte_of = _byte_alphabet()
        self._anchor = self.encode("a")[-1:]

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        self._backend.encode_special_tokens = not controls
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def token_bytes(self, token: int) -> bytes:
        if token in self._added:
            return str(self._added[token]).encode()
        piece = self._backend.id_to_token(token) or ""  # embeddings are padded past the vocabulary
        if self._byte_level and set(piece) <= self._byte_of.keys():
            return bytes(self._byte_of[character] for character in piece)
        if byte := _BYTE_TOKEN.fullmatch(piece):
            return bytes.fromhex(byte[1])
        # Decoders drop the space at the start of a text, so decode it after another token.
        before = self._backend.decode(self._anchor)
        return str(self._backend.decode([*self._anchor, token])[len(before) :]).encode()


def _readable(description: dict[str, Any]) -> dict[str, Any]:
    """Before version 0.20, the library takes each merge as one text, not as a pair."""
    model = description["model"]
    if not model.get("merges") or tuple(map(int, tokenizers.__version__.split(".")[:2])) >= (0, 20):
        return description
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    return description | {"model": model | {"merges": merges}}


def _byte_alphabet() -> dict[str, int]:
    """GPT-2's: a visible byte is its own character, and the others take those from 256 on."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in visible]
    return {chr(b): b for b in visible} | {chr(256 + i): b for i, b in enumerate(others)}


def _convert(folder: Path, is_trusted: bool) -> dict[str, Any]:
    """Builds a tokenizer.json from older files, such as vocab.json or tokenizer.model."""
    tokenizer = auto_tokenizer(folder, is_trusted=is_trusted)
    if not (backend := getattr(tokenizer, "backend_tokenizer", None)):
        message = f"{folder} has no tokenizer.json, and Transformers cannot make one for it."
        raise LoadstoneError(message, "model_unsupported")
    return dict(json.loads(backend.to_str()))

"""A model folder's tokenizer, with the bytes behind each token."""

import json
import re
from pathlib import Path

import tokenizers
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json
from loaders.runtime.vocabulary import read_vocabulary

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        # tokenizer.json is what the model was trained with. AutoTokenizer rebuilds it from a
        # class and can lose steps: SmolLM2's splitting of digits, for one.
        description = read_json(folder / "tokenizer.json") or json.loads(_convert(folder))
        self._backend = tokenizers.Tokenizer.from_str(json.dumps(description))
        self._backend.no_truncation()
        self._backend.no_padding()
        self.vocabulary = read_vocabulary(folder, description)
        self._backend.add_special_tokens(
            [
                token["content"]
                for token in description["added_tokens"]
                if token["content"] in self.vocabulary.control_tokens and not token["special"]
            ]
        )
        self._added = {token["id"]: token["content"] for token in description["added_tokens"]}
        self._byte_level = '"ByteLevel"' in json.dumps(description.get("decoder"))
        self._byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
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


def _convert(folder: Path) -> str:
    """Builds a tokenizer.json from older files, such as vocab.json or tokenizer.model."""
    problem = f"{folder} has no tokenizer.json, and no other tokenizer that Transformers can read."
    try:
        converted = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        backend = converted.backend_tokenizer
    except Exception as error:
        raise LoadstoneError(problem, "model_unsupported") from error
    # With no files at all, it makes a tokenizer that knows only the special tokens.
    if backend.get_vocab_size() <= len(backend.get_added_tokens_decoder()):
        raise LoadstoneError(problem, "model_unsupported")
    return str(backend.to_str())

"""llama.cpp's tokenizer, and the special tokens that a GGUF file declares."""

import ctypes
from typing import Any

import llama_cpp as llama

from loaders.repack.keys import END_TOKENS_KEY, SPACE_FIRST_KEY
from loaders.runtime.engine import Vocabulary

_HIDDEN = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN


class Tokenizer:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._vocab: Any = llama.llama_model_get_vocab(model)
        self.size = llama.llama_vocab_n_tokens(self._vocab)
        self.vocabulary = self._read_vocabulary()
        self._space_first = self._metadata(SPACE_FIRST_KEY) == "true"

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        if self._space_first and text:
            openers = (" ", *self.vocabulary.control_tokens) if controls else " "
            text = text if text.startswith(openers) else f" {text}"
        data = text.encode()
        room = len(data) + 8
        while True:
            buffer: Any = (llama.llama_token * room)()
            count = llama.llama_tokenize(
                self._vocab, data, len(data), buffer, room, False, controls
            )
            if count >= 0:
                return list(buffer[:count])
            room = -count

    def token_bytes(self, token: int) -> bytes:
        room = 64
        while True:
            buffer = ctypes.create_string_buffer(room)
            count = llama.llama_token_to_piece(self._vocab, token, buffer, room, 0, True)
            if count >= 0:
                return buffer.raw[:count]
            room = -count

    def _read_vocabulary(self) -> Vocabulary:
        vocab, ids = self._vocab, range(self.size)
        template = llama.llama_model_chat_template(self._model, None)
        if (listed := self._metadata(END_TOKENS_KEY)) is not None:
            end_tokens = frozenset(map(int, listed.split()))
        else:
            end_tokens = frozenset(id_ for id_ in ids if llama.llama_vocab_is_eog(vocab, id_))
        controls = [id_ for id_ in ids if llama.llama_vocab_get_attr(vocab, id_) & _HIDDEN]
        return Vocabulary(
            template=template.decode(errors="replace") if template else None,
            control_tokens={self._text(id_): id_ for id_ in controls},
            end_tokens=end_tokens,
            bos_token=self._text(llama.llama_vocab_bos(vocab)),
            eos_token=self._text(llama.llama_vocab_eos(vocab)),
            adds_bos=llama.llama_vocab_get_add_bos(vocab),
        )

    def _text(self, token: int) -> str:
        return self.token_bytes(token).decode(errors="replace") if token >= 0 else ""

    def _metadata(self, key: str) -> str | None:
        buffer: Any = ctypes.create_string_buffer(4096)
        found = llama.llama_model_meta_val_str(self._model, key.encode(), buffer, len(buffer)) >= 0
        return buffer.value.decode() if found else None

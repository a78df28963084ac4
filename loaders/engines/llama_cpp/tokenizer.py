"""llama.cpp's tokenizer, and the special tokens that a GGUF file declares."""

import ctypes
from typing import Any

import llama_cpp as llama

from loaders.engines.llama_cpp.added_tokens import AddedTokens
from loaders.engines.llama_cpp.metadata import read_key
from loaders.repack.notes import TOKENIZER_KEY, TokenizerNotes
from loaders.runtime.engine import Vocabulary

_HIDDEN = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN


class Tokenizer:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._vocab: Any = llama.llama_model_get_vocab(model)
        self.size = llama.llama_vocab_n_tokens(self._vocab)
        written = read_key(model, TOKENIZER_KEY)
        notes = TokenizerNotes.loads(written) if written else None
        self._added = AddedTokens(notes) if notes else None
        self.vocabulary = self._read_vocabulary(notes)

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        if not self._added:
            return self._tokenize(text, controls=controls)
        tokens = []
        for piece in self._added.split(text, controls=controls):
            tokens += [piece] if isinstance(piece, int) else self._tokenize(piece, controls=False)
        return tokens

    def _tokenize(self, text: str, *, controls: bool) -> list[int]:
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

    def _read_vocabulary(self, notes: TokenizerNotes | None) -> Vocabulary:
        vocab, ids = self._vocab, range(self.size)
        template = llama.llama_model_chat_template(self._model, None)
        if notes:
            controls = {token.text: token.id for token in notes.added if token.is_control}
            ends, bos_token = notes.end_tokens, notes.bos_token
        else:
            hidden = (id_ for id_ in ids if llama.llama_vocab_get_attr(vocab, id_) & _HIDDEN)
            controls = {self._text(id_): id_ for id_ in hidden}
            ends = [id_ for id_ in ids if llama.llama_vocab_is_eog(vocab, id_)]
            bos_token = self._text(llama.llama_vocab_bos(vocab))
        return Vocabulary(
            template=template.decode(errors="replace") if template else None,
            control_tokens=controls,
            end_tokens=frozenset(ends),
            bos_token=bos_token,
            eos_token=self._text(llama.llama_vocab_eos(vocab)),
            adds_bos=llama.llama_vocab_get_add_bos(vocab),
            # Without the blank tokens that pad it, so that every loader agrees.
            size=next((id_ + 1 for id_ in reversed(ids) if self.token_bytes(id_)), 0),
        )

    def _text(self, token: int) -> str:
        return self.token_bytes(token).decode(errors="replace") if token >= 0 else ""

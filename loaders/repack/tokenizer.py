"""Writes a folder's tokenizer as GGUF's tokenizer keys."""

import re
from pathlib import Path
from typing import Any

import gguf

from loaders.model_folder import read_json
from loaders.repack.notes import TOKENIZER_KEY, AddedToken, TokenizerNotes
from loaders.repack.sentencepiece import SCORES, describe_sentencepiece
from loaders.repack.splitting import Splitting, recognise
from loaders.repack.stored import refusal
from loaders.runtime.engine import Vocabulary
from loaders.runtime.vocabulary import read_vocabulary

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def write_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    description = _describe(folder)
    splitting, model = recognise(description), description["model"]
    # Gemma 3 1B lists an image token that it has no row for.
    listed = [token for token in description["added_tokens"] if token["id"] < size]
    vocabulary = read_vocabulary(folder, description | {"added_tokens": listed})
    added = [_added_token(token, vocabulary) for token in listed]
    tokens, types = _token_table(model["vocab"], added, splitting, size)
    merges = [p.split(" ") if isinstance(p, str) else p for p in model.get("merges") or ()]
    if splitting.name and not merges:
        raise refusal("a tokenizer with no merges")
    if splitting.name:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(splitting.name)
        writer.add_token_merges([" ".join(pair) for pair in merges])
    else:
        writer.add_tokenizer_model("llama")
        writer.add_tokenizer_pre("default")
        scores = description.get(SCORES) or _scores(tokens, merges)
        writer.add_token_scores(scores + [min(scores)] * (size - len(scores)))
        writer.add_add_space_prefix(splitting.space_before == "regardless")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    _write_special_tokens(writer, vocabulary)
    ends = sorted(vocabulary.end_tokens)
    notes = TokenizerNotes(
        added, ends, vocabulary.bos_token, splitting.composes, splitting.space_before
    )
    writer.add_string(TOKENIZER_KEY, notes.dumps())


def _describe(folder: Path) -> dict[Any, Any]:
    if description := read_json(folder / "tokenizer.json"):
        return description
    if (folder / "tokenizer.model").is_file():
        return describe_sentencepiece(folder)
    raise refusal("a missing tokenizer.json")


def _added_token(token: dict[str, Any], vocabulary: Vocabulary) -> AddedToken:
    text = token["content"]
    if token.get("single_word"):
        raise refusal(f"the token {text!r}, which depends on the letters around it")
    strips = bool(token.get("lstrip")), bool(token.get("rstrip"))
    return AddedToken(text, token["id"], text in vocabulary.control_tokens, *strips)


def _token_table(
    pieces: dict[str, int], added: list[AddedToken], splitting: Splitting, size: int
) -> tuple[list[str], list[gguf.TokenType]]:
    kind, is_sentencepiece = gguf.TokenType, splitting.name is None
    table = {}
    for text, id_ in pieces.items():
        is_byte = is_sentencepiece and _BYTE_TOKEN.fullmatch(text)
        table[id_] = text, kind.BYTE if is_byte else kind.NORMAL
    for token in added:
        if token.is_control:
            table[token.id] = token.text, kind.CONTROL
        elif is_sentencepiece and "▁" in token.text:  # Gemma's runs of spaces, to be spelt as such
            table[token.id] = token.text, kind.NORMAL
        else:
            table[token.id] = token.text, kind.USER_DEFINED
    if max(table) >= size:
        raise refusal(f"a tokenizer with more tokens than the model's {size}")
    rows = [table.get(id_, (f"[PAD{id_}]", kind.UNUSED)) for id_ in range(size)]
    if len(dict(rows)) < size:  # llama.cpp would abort
        raise refusal("a tokenizer that lists a token twice")
    return [text for text, _ in rows], [type_ for _, type_ in rows]


def _scores(tokens: list[str], merges: list[list[str]]) -> list[float]:
    """SentencePiece merges the best score first, where tokenizer.json lists merges in order."""
    ranks: dict[str, int] = {}
    for rank, pair in enumerate(merges):
        ranks.setdefault("".join(pair), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]


def _write_special_tokens(writer: gguf.GGUFWriter, vocabulary: Vocabulary) -> None:
    controls = vocabulary.control_tokens
    if vocabulary.eos_token not in controls:
        raise refusal("a tokenizer that names no end token")  # llama.cpp would pick one itself
    writer.add_eos_token_id(controls[vocabulary.eos_token])
    if vocabulary.bos_token in controls:
        writer.add_bos_token_id(controls[vocabulary.bos_token])
    writer.add_add_bos_token(vocabulary.adds_bos and vocabulary.bos_token in controls)
    if vocabulary.template:
        writer.add_chat_template(vocabulary.template)

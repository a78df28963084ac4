"""Reads a model folder's special tokens and chat template.

Every loader that starts from a folder uses this, so they all prompt and stop alike.
"""

import re
from pathlib import Path
from typing import Any

from loaders.model_folder import read_chat_template, read_json
from loaders.runtime.engine import Vocabulary

_TOKEN_ID = re.compile(r"([0-9]{1,9})(\.0)?")  # also as text, or as a tool wrote it back


def read_vocabulary(folder: Path, tokenizer: dict[str, Any]) -> Vocabulary:
    """`tokenizer` is the content of a tokenizer.json."""
    config = read_json(folder / "config.json")
    configs = [
        config,
        config.get("text_config") or {},
        read_json(folder / "generation_config.json"),
    ]
    settings = read_json(folder / "special_tokens_map.json")
    settings |= read_json(folder / "tokenizer_config.json")
    added = tokenizer.get("added_tokens", [])
    ids = {token["content"]: token["id"] for token in added}

    def named(role: str) -> str:
        token = settings.get(f"{role}_token")
        if token:
            return str(token["content"] if isinstance(token, dict) else token)
        listed = _listed(configs, f"{role}_token_id")
        return next((text for text, id_ in ids.items() if id_ in listed), "")

    bos, eos = named("bos"), named("eos")
    controls = {t["content"]: t["id"] for t in added if t["special"] or t["content"] in (bos, eos)}
    return Vocabulary(
        template=read_chat_template(folder),
        control_tokens=controls,
        end_tokens=frozenset(
            _listed(configs, "eos_token_id") | ({ids[eos]} if eos in ids else set())
        ),
        bos_token=bos,
        eos_token=eos,
        adds_bos=bool(settings.get("add_bos_token", _prepends(tokenizer.get("post_processor")))),
    )


def _listed(configs: list[dict[str, Any]], key: str) -> set[int]:
    """A token id is given as a number, as a list, or not at all."""
    values = [config.get(key) for config in configs]
    flat = [item for value in values for item in (value if isinstance(value, list) else [value])]
    found = (_TOKEN_ID.fullmatch(str(item)) for item in flat)
    return {int(each[1]) for each in found if each}


def _prepends(processor: dict[str, Any] | None) -> bool:
    if not processor:
        return False
    if processor["type"] == "Sequence":
        return any(map(_prepends, processor["processors"]))
    return processor["type"] == "TemplateProcessing" and "SpecialToken" in processor["single"][0]

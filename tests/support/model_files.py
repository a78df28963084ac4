"""The smallest sound files of a model and of a lock, and ways to damage them."""

import io
import json
import shutil
import struct
import zipfile

from hypothesis import strategies as st

from tests.support.damage import damaged_bytes, damaged_documents

_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
TOKENIZER_FILES = {
    "tokenizer.json": {
        "added_tokens": [{"id": 1, "content": "</s>", "special": True} | _FLAGS],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [_BYTE_LEVEL | {"use_regex": True}]},
        "post_processor": _BYTE_LEVEL,
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": {"a": 0, "</s>": 1, "aa": 2}, "merges": [["a", "a"]]},
    },
    "tokenizer_config.json": {
        "eos_token": {"content": "</s>"},
        "chat_template": [{"name": "default", "template": "{{ messages }}"}],
        "added_tokens_decoder": {"1": {"content": "</s>", "special": True}},
    },
    "special_tokens_map.json": {"bos_token": "</s>"},
    "generation_config.json": {"eos_token_id": [1, 2]},
}
LOCK = {
    "lock": 1,
    "model": {
        "name": "o/m",
        "sha256": "0" * 64,
        "size": 9,
        "source": {"repo": "o/m", "commit": "1" * 40, "path": "q4", "files": ["config.json"]},
    },
    "loader": {"id": "llama.cpp", "build": "cpu", "packages": {"numpy": "2.0"}},
    "plan": {"ctx_size": 256, "cache_type": "f16", "gpu_layers": [1], "deterministic": True},
    "sampling": {"top_k": 3},
    "extensions": {"dry_xtc": {"version": "1", "code": "0", "settings": {"a": 1}}},
    "hardware": {"cpu": "any"},
    "loadstone": {"version": "1"},
}


def encoded(document):
    return json.dumps(document).encode()


def saved(*documents):
    return damaged_bytes(*map(encoded, documents)) | damaged_documents(*documents).map(encoded)


def one_damaged(files):
    """The files by name, of which one is damaged. Each is bytes or a JSON value."""
    each = [
        st.fixed_dictionaries({name: (damaged_bytes if type(held) is bytes else saved)(held)})
        for name, held in files.items()
    ]
    return st.one_of(each).map(lambda changed: files | changed)


def torch_zip(pickled, compression=zipfile.ZIP_STORED, storages=("0",)):
    """As `torch.save` packs a pickle, with 1 KiB in each storage."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("m/data.pkl"), pickled, compression)
        for name in storages:
            archive.writestr(zipfile.ZipInfo(f"m/data/{name}"), bytes(1024))
    return packed.getvalue()


def write_folder(folder, files):
    """Each file is bytes or a JSON value. What was there before goes."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


def sentencepiece_model(pieces):
    """A BPE with byte tokens. `pieces` gives each text's type."""
    listed = (_field(1, k) + _field(2, -1.0) + _field(3, v) for k, v in pieces.items())
    trainer, normaliser = _field(3, 2) + _field(35, 1), _field(4, 0)
    return b"".join(
        [*(_field(1, each) for each in listed), _field(2, trainer), _field(3, normaliser)]
    )


def _field(number, value):
    """Of a protocol buffer. All lengths here are below 128."""
    tag = number * 8 + {int: 0, bytes: 2, float: 5}[type(value)]
    start = bytes([tag] if tag < 128 else [tag & 127 | 128, tag >> 7])
    if isinstance(value, bytes):
        return start + bytes([len(value)]) + value
    return start + (struct.pack("<f", value) if isinstance(value, float) else bytes([value]))

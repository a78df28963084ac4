"""Finds the LoRA adapter that a user means, or says what is wrong with it."""

from pathlib import Path

from loaders.errors import LoadstoneError
from modules.library.gguf_header import read_gguf_header


def adapter_at(text: str) -> Path:
    """A file that ends in .gguf, or a PEFT folder. A file in such a folder stands for it."""
    path = Path(text)
    if path.is_file() and path.suffix.lower() == ".gguf":
        if "adapter.type" in read_gguf_header(path).metadata:
            return path
        cause = "is a GGUF file, but not an adapter"
    elif not path.exists():
        cause = "does not exist"
    elif ((folder := path if path.is_dir() else path.parent) / "adapter_config.json").is_file():
        return folder
    else:
        cause = "is neither a .gguf file nor a folder with an adapter_config.json"
    raise LoadstoneError(f"The LoRA adapter {path} {cause}.", "invalid_request")


def stamps(adapter: Path) -> list[tuple[int, int]]:
    """They change when it is trained again."""
    files = sorted(adapter.glob("adapter_*")) if adapter.is_dir() else [adapter]
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]

"""Where other apps keep their models, so that the library can offer to read them in place."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json
from modules.paths import ROOT


def other_apps_folders() -> dict[Path, str]:
    """Those that exist, each with the app's name."""
    return {path.resolve(): app for app, path in _usual_places() if os.path.isdir(path)}


def _usual_places() -> Iterator[tuple[str, Path]]:
    home, variable = Path.home(), os.environ.get
    hub_home = variable("HF_HOME") or Path(
        variable("XDG_CACHE_HOME") or home / ".cache", "huggingface"
    )
    yield "Hugging Face cache", Path(variable("HF_HUB_CACHE") or Path(hub_home, "hub"))
    for studio in (home / ".lmstudio", home / ".cache/lm-studio"):
        yield "LM Studio", studio / "models"
        with suppress(LoadstoneError, OSError):
            match read_json(studio / "settings.json"):
                case {"downloadsFolder": str(folder)} if os.path.isabs(folder):
                    yield "LM Studio", Path(folder)
    yield "Ollama", Path(variable("OLLAMA_MODELS") or home / ".ollama/models")
    yield "Ollama", Path("/usr/share/ollama/.ollama/models")  # when it runs as a service
    for parent in (home, ROOT.parent):
        for name in ("text-generation-webui", "text-generation-webui-main", "textgen"):
            for inner in ("user_data/models", "models"):
                yield "text-generation-webui", parent / name / inner

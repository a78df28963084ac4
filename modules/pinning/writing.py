"""Makes a lock of a model that has loaded."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.chat.ask import Ask
from modules.chat.replies import Replies
from modules.environments.shelf import Shelf
from modules.library.inspection import Model
from modules.library.sources import noted_hashes, source_of
from modules.pinning.describing import describe_extensions, describe_plan, describe_sampling
from modules.pinning.lockfile import Lock, parse_lock
from modules.pinning.packages import describe_packages
from modules.progress import Report
from modules.receipts.hashes import Content, joined
from modules.serving.loaded import Loaded


def check_can_lock(model: Model) -> None:
    model.check_chats()
    if model.facts.served:
        message = f"{model.name} runs on another server, whose files and packages cannot be locked."
        raise LoadstoneError(f"{message} Lock it there.", "invalid_request")


def make_lock(
    path: Path, loaded: Loaded, ask: Ask, replies: Replies, shelf: Shelf, report: Report
) -> Lock:
    model, plan, extensions = loaded.model, loaded.plan, replies.extensions
    assert loaded.environment
    making = replies.ledger.describe_whole(model, plan, loaded.environment, report)
    settled, sha256 = replies.settle(ask, model), making["model"]["sha256"]
    is_in_library = model.path in replies.library().paths().values()
    adapter = Path(lora) if (lora := plan.settings.get("lora")) else None
    sections = {
        "model": {
            "name": model.path.name if os.path.isabs(model.name) else model.name,
            "sha256": sha256,
            "size": model.size,
            "source": _source(model, sha256),
            "path": None if is_in_library else _relative(model.path, path),
        },
        "adapter": adapter
        and {"name": adapter.name, "sha256": making["adapter"]["sha256"]}
        | {"path": _relative(adapter, path)},
        "loader": {"id": plan.loader.id} | describe_packages(shelf, loaded.environment),
        "plan": describe_plan(making),
        "preset": settled.preset,
        "sampling": describe_sampling(settled.sampling, extensions),
        "chat_template": ask.template,
        "extensions": describe_extensions(extensions, plan.loader),
        "hardware": making["hardware"],
        "loadstone": making["loadstone"],
    }
    # Read back, so that no lock is written which would be refused.
    return parse_lock(Lock(path, sections).text.encode(), path)


def _source(model: Model, sha256: str) -> dict[str, Any] | None:
    """A copy's files have other times, but their hash proves them the same."""
    files, noted = Content.of_model(model).files, noted_hashes(model.path, even_if_touched=True)
    is_proved = joined({file: noted.get(file, "") for file in files}) == sha256
    source = source_of(model.path, files, is_proved=is_proved)
    return vars(source) | {"files": [file.name for file in files]} if source else None


def _relative(path: Path, lock: Path) -> str:
    with suppress(ValueError):  # they are on different drives
        if ":" not in (found := Path(os.path.relpath(path, lock.resolve().parent)).as_posix()):
            return found
    return path.name.replace(":", "-")

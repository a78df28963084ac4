"""Opens a remote model, once its servers have said what they are."""

from dataclasses import replace
from pathlib import Path

from modules.library.remote_models import Remote, read_remote, write_remote
from modules.serving.http.backend import HttpBackend
from modules.serving.http.discovery import Found, discover


def refresh(path: Path) -> tuple[Remote, Found]:
    """A server may have been started again with another context, and plans should say so."""
    found = discover(before := read_remote(path))
    remote = replace(before, owner=found.dialect.owner, context=found.context)
    if remote != before and read_remote(path) == before:  # else it was edited meanwhile
        write_remote(path, remote)
    return remote, found


def connect(remote: Remote, found: Found, context: int) -> HttpBackend:
    about = remote.addresses, found.model, found.dialect, min(context, found.context or context)
    backend = HttpBackend(*about, key=remote.secret(), slots=found.slots)
    if not remote.embeds:
        backend.learn_thinking()
    return backend

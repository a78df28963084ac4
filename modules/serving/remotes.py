"""Adds, changes, tests and removes remote models, for the page and the command alike."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Done, Embed, Generate, Message
from loaders.sampling import Sampling
from modules.library.catalog import Library
from modules.library.remote_addresses import base_of, host_of, is_loopback, parse_addresses
from modules.library.remote_models import (
    Remote,
    RemoteModels,
    checked_key,
    read_remote,
    write_remote,
)
from modules.serving.manager import ModelManager

TEST = Generate((Message("user", "Say hello."),), Sampling(max_tokens=16))
TEST_CONTEXT = 2048


@dataclass(frozen=True, repr=False)
class Changes:
    """None leaves a value as it is. A key or its variable replaces both, and an empty one too."""

    addresses: str | None = None
    model: str | None = None
    embeds: bool | None = None
    key: str | None = None
    key_variable: str | None = None  # never from the page, which could then read any variable


@dataclass(frozen=True)
class Remotes:
    models: RemoteModels
    library: Callable[[], Library]
    manager: Callable[[], ModelManager]

    def add(self, name: str, changes: Changes) -> list[str]:
        """Gives what the user should know. Nothing is saved unless a server answers."""
        path = self.models.path_for(name := name.strip())
        try:
            is_taken = path.exists() or bool(self.library().named(name))
        except LoadstoneError:  # it names several, or a damaged one
            is_taken = True
        if is_taken:  # what was meant for a local model must never go elsewhere
            message = f"{name} already names a model in the library. Choose another name."
            raise LoadstoneError(message, "invalid_request")
        return self._save(path, _changed(Remote((), ""), changes))

    def edit(self, name: str, changes: Changes) -> list[str]:
        path = self.models.find(name)
        notes = self._save(path, _changed(read_remote(path), changes))
        manager, model = self.manager(), self.library().at(path)
        own = manager.status.model
        manager.release(path)
        if own and own.path == path and not model.facts.embeds:
            manager.load_in_background(model, manager.usual_options(model))
        return notes

    def remove(self, path: Path) -> None:
        self.manager().release(path)
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise LoadstoneError(f"{path} could not be deleted: {error.strerror}.") from error

    def test(self, name: str) -> list[tuple[bool, str]]:
        """For each address, whether it gave a short reply, and a sentence about it."""
        remote = read_remote(self.models.find(name))
        results = []
        for address in remote.addresses:
            try:
                results.append((True, _tried(replace(remote, addresses=(address,)))))
            except LoadstoneError as error:
                results.append((False, str(error)))
        return results

    def _save(self, path: Path, remote: Remote) -> list[str]:
        from modules.serving.http.discovery import discover  # the HTTP client is slow to import

        found = discover(remote)
        if found.dialect.owner:  # these have the OpenAI routes under /v1, whatever else they take
            remote = replace(
                remote, addresses=parse_addresses(" ".join(map(base_of, remote.addresses)))
            )
        learnt = replace(remote, model=found.model, owner=found.dialect.owner)
        write_remote(path, replace(learnt, context=found.context))
        bare = (a for a in remote.addresses if a.startswith("http:") and not is_loopback(a))
        what = "Your text and the key go" if remote.secret() else "Your text goes"
        return [
            f"{path.stem} is {found.model}, on {found.dialect.name} at {remote.hosts}.",
            *found.notes,
            *(f"{what} to {host_of(address)} unencrypted." for address in bare),
        ]


def _changed(remote: Remote, changes: Changes) -> Remote:
    addresses = remote.addresses
    if changes.addresses is not None or not addresses:
        addresses = parse_addresses(changes.addresses or "")
    if changes.key_variable and not os.environ.get(changes.key_variable):
        message = "That variable is not set. Give its name, not the key, and set it first."
        raise LoadstoneError(message, "invalid_request")
    if changes.key is not None or changes.key_variable is not None:
        key = checked_key(changes.key or "")
        remote = replace(remote, key=key, key_variable=changes.key_variable or "")
    elif (remote.key or remote.key_variable) and not set(addresses) <= set(remote.addresses):
        message = "The saved key is not sent to a new address. Give the key again, or remove it."
        raise LoadstoneError(message, "invalid_request")
    return replace(
        remote,
        addresses=addresses,
        model=remote.model if changes.model is None else changes.model.strip(),
        embeds=remote.embeds if changes.embeds is None else changes.embeds,
    )


def _tried(remote: Remote) -> str:
    from modules.serving.http.connecting import connect
    from modules.serving.http.discovery import discover

    found = discover(remote)
    with closing(connect(remote, found, TEST_CONTEXT)) as backend:
        *_, final = backend.embed(Embed(("Hello.",))) if remote.embeds else backend.generate(TEST)
    timing = f" in {final.first_token_seconds:.2f} s" if isinstance(final, Done) else ""
    return f"{remote.hosts} answered{timing}. It is {found.dialect.name}."

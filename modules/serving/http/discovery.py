"""Asks a remote model's servers what they are, what they serve, and how much they hold."""

import asyncio
import difflib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.server_dialect import OPENAI, ServerDialect, dialect_of
from loaders.settings import listed
from modules.library.remote_models import Remote
from modules.serving.http.refusals import (
    KEY_PART,
    NOT_THERE,
    UNSUPPORTED,
    odd_answer,
    plain,
    without_key,
)
from modules.serving.http.replica import Replica
from modules.serving.http.replicas import USUAL_SLOTS, joined
from modules.serving.http.tokens import Tokens

ASK_SECONDS = 15
MOST_NAMED = 8
_CONTEXTS = ("max_model_len", "n_ctx", "context_length", "context_window", "max_context_length")
_NO_TOKENIZER = (NOT_THERE, UNSUPPORTED, "invalid_request")  # a proxy may pass on only /v1
_WITHIN = ("meta", "default_generation_settings")


@dataclass(frozen=True)
class Found:
    model: str
    dialect: ServerDialect
    context: int | None
    slots: int
    notes: tuple[str, ...] = ()


def discover(remote: Remote) -> Found:
    """What all that answer have in common. It fails if none does, or if one serves another model.

    With no model named, the server must have only one.
    """
    key = remote.secret()
    try:
        with ThreadPoolExecutor(1) as thread:  # the caller's may have an event loop already
            found = thread.submit(asyncio.run, _survey(remote, key)).result()
    except LoadstoneError as error:
        raise LoadstoneError(without_key(str(error), key), error.code) from None
    return replace(found, notes=tuple(without_key(note, key) for note in found.notes))


async def _survey(remote: Remote, key: str) -> Found:
    async def ask(address: str) -> Found | LoadstoneError:
        replica = Replica(address, key)
        try:
            return await _identify(replica, remote.model, key)
        except LoadstoneError as error:
            if error.code == "invalid_request":
                raise
            return error
        finally:
            await replica.close()

    answers = await asyncio.gather(*map(ask, remote.addresses))
    failures = [each for each in answers if isinstance(each, LoadstoneError)]
    if not (found := [each for each in answers if isinstance(each, Found)]):
        raise joined(failures)
    if len(names := {_stem(each.model) for each in found}) > 1:
        message = f"Replicas must serve one model, and these have {listed(sorted(names))}."
        raise LoadstoneError(message, "invalid_request")
    first = found[0]
    dialect = max((each.dialect for each in found), key=lambda each: len(each.lacks))
    if any(each.dialect.owner != dialect.owner for each in found):
        dialect = OPENAI
    return Found(
        first.model,
        dialect,
        min((each.context for each in found if each.context), default=None),
        sum(each.slots for each in found) + len(failures) * first.slots,
        (*(note for each in found for note in each.notes), *map(str, failures)),
    )


async def _identify(replica: Replica, wanted: str, key: str) -> Found:
    models = await _models(replica, is_needed=not wanted)
    if len(key) >= KEY_PART:  # a model's name is saved and shown
        models = {name: each for name, each in models.items() if key not in name}
    dialect = dialect_of(str(next(iter(models.values()), {}).get("owned_by")))
    alike = [name for name in models if not wanted or _stem(name) == _stem(wanted)]
    name = wanted if wanted in models or len(alike) != 1 else alike[0]
    notes = []
    if name not in models:
        notes.append(_not_listed(replica.host, wanted, list(models)))
        # Those that we know would answer with whatever they have. Others may take aliases.
        if not wanted or dialect is not OPENAI:
            raise LoadstoneError(notes[0], "invalid_request")
    stated = [models.get(name, {})]
    try:
        if dialect.about:
            stated.insert(0, await replica.ask(dialect.about, seconds=ASK_SECONDS))
        if dialect.tokenise and _number(stated, _CONTEXTS):  # else it may have to load the model
            await Tokens(replica, name, dialect).of("Hi")
    except LoadstoneError as error:
        if error.code not in _NO_TOKENIZER:
            raise
        dialect = replace(dialect, tokenise=None, spell=None, render=None, health=OPENAI.health)
        notes.append(f"{replica.host} offers no tokenizer, so token counts are estimates.")
    context, slots = _number(stated, _CONTEXTS, least=16), _number(stated, ("total_slots",))
    return Found(name, dialect, context, slots or USUAL_SLOTS, tuple(notes))


async def _models(replica: Replica, *, is_needed: bool) -> dict[str, dict[str, Any]]:
    try:
        answer = await replica.ask("/v1/models", seconds=ASK_SECONDS)
    except LoadstoneError as error:
        if error.code != NOT_THERE:
            raise
        if is_needed:
            message = f"{replica.host} has no list of models. Check the address, or name the model."
            raise LoadstoneError(message, error.code) from None
        return {}
    with suppress(LookupError, TypeError):
        entries = answer if isinstance(answer, list) else answer["data"] or ()
        return {plain(str(each["id"])): each for each in entries}
    raise odd_answer(replica.host)


def _not_listed(host: str, wanted: str, names: list[str]) -> str:
    nearest = difflib.get_close_matches(wanted, names, MOST_NAMED, 0) if wanted else names
    more = [f"{len(names) - MOST_NAMED} more"] if len(names) > MOST_NAMED else []
    has = listed([*nearest[:MOST_NAMED], *more] or ["no model"])
    if wanted:
        return f"{host} does not list {wanted}. It has {has}."
    return f"{host} has {has}. {'Name the one to use.' if names else 'Load one there first.'}"


def _stem(model: str) -> str:
    """llama-server names a model by its file's path, which may differ between machines."""
    return model.replace("\\", "/").rpartition("/")[2]


def _number(stated: list[Any], names: tuple[str, ...], least: int = 1) -> int | None:
    places = [each for each in stated if isinstance(each, dict)]
    places += [
        each[name] for each in places for name in _WITHIN if isinstance(each.get(name), dict)
    ]
    values = (str(place.get(name)) for place in places for name in names)
    numbers = (int(value) for value in values if value.isdecimal() and len(value) < 9)
    return next((min(number, 2**24) for number in numbers if number >= least), None)

"""A V3 card's assets. Those in its file become data: URLs, which every kind of export can hold.

Nothing is fetched, run, or unpacked onto the disk.
"""

import base64
import functools
import mimetypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from modules.characters.card import Card
from modules.characters.pictures import data_url
from modules.characters.values import as_text, bad_file, some

MAX_ASSET_BYTES = 128 * 2**20  # all of them together


def with_assets(card: Card, schemes: tuple[str, ...], read: Callable[[str], bytes | None]) -> Card:
    """`read` gives what the card's file holds at a path that follows one of the `schemes`."""
    inlined, absent, total, read = {}, [], 0, functools.cache(read)
    for asset in _assets(card):
        uri = as_text(asset.get("uri"))
        if not (scheme := next(filter(uri.startswith, schemes), None)):
            continue
        if (data := read(uri.removeprefix(scheme))) is None:
            absent.append(repr(uri))
            continue
        if (total := total + len(data)) > MAX_ASSET_BYTES:
            raise bad_file(f"Its assets unpack to more than {MAX_ASSET_BYTES >> 20} MiB.")
        media_type = mimetypes.types_map.get(f".{asset.get('ext')}", "application/octet-stream")
        inlined[id(asset)] = asset | {"uri": data_url(media_type, data)}
    notes = [f"Assets that are not in the file: {some(absent)}."] if absent else []
    return replace(_swapped(card, inlined), notes=(*card.notes, *notes))


def with_icon(card: Card) -> Card:
    """A card with no picture gets its main icon, or else the first one that it holds."""
    notes = card.notes
    if any(as_text(each.get("uri")).startswith(("http:", "https:")) for each in _assets(card)):
        notes += ("Its assets on the web were not fetched. Their addresses are kept.",)
    icons = sorted(_icons(card), key=lambda icon: icon.get("name") != "main")
    picture = card.picture or next(filter(None, map(_content, icons)), None)
    return replace(card, picture=picture, notes=notes)


def with_picture(card: Card, picture: bytes | None) -> Card:
    """The main icon points at the new picture, or other apps would still show the old."""
    own = {"uri": "ccdefault:", "ext": "png"}
    mains = {id(icon): icon | own for icon in _icons(card) if icon.get("name") == "main"}
    return replace(_swapped(card, mains), picture=picture)


def _assets(card: Card) -> list[dict[str, Any]]:
    assets = card.data.get("assets")
    return [each for each in assets if isinstance(each, dict)] if isinstance(assets, list) else []


def _icons(card: Card) -> list[dict[str, Any]]:
    return [asset for asset in _assets(card) if asset.get("type") == "icon"]


def _swapped(card: Card, by_identity: dict[int, dict[str, Any]]) -> Card:
    if not by_identity:
        return card
    assets = [by_identity.get(id(asset), asset) for asset in card.data["assets"]]
    return replace(card, data=card.data | {"assets": assets})


def _content(asset: dict[str, Any]) -> bytes | None:
    head, _, payload = as_text(asset.get("uri")).partition(";base64,")
    try:
        return base64.b64decode(payload) if head.startswith("data:") else None
    except ValueError:
        return None

"""Reads and writes the files that characters travel in."""

import base64
import io
import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters import pictures, png
from modules.characters.assets import with_assets, with_icon
from modules.characters.card import Card
from modules.characters.documents import MARKS, card_document, card_from
from modules.characters.values import bad_file, json_bytes, parse, some
from modules.files import decode_text, unzipped

MAX_MEMBER_BYTES = 64 * 2**20
MAX_MEMBERS = 50_000

_ASSET_KEYWORD = "chara-ext-asset_:"
_CARD_WORDS = re.compile(rf'chara_card_v|(?:^|")(?:{"|".join(MARKS)})"?\s*:', re.MULTILINE)


def read_card(data: bytes, file_name: str) -> Card | None:
    """None if the file is not a card. A damaged one, or a picture that holds none, is an error."""
    name = stem(file_name)
    if data.startswith(png.SIGNATURE):
        card: Card | None = _from_png(data, name)
    elif data.startswith(b"PK\3\4") or pictures.is_picture(data):
        card = _from_charx(data, name)  # which may be appended to a JPEG
    else:
        card = _from_text(data, name)
    if card:
        return with_icon(card)
    if pictures.is_picture(data):
        raise bad_file(
            "The picture holds no character card. Use the original PNG: "
            "a picture that was converted, or sent through a chat app, loses its card."
        )
    if file_name.lower().endswith(".charx"):
        raise bad_file("It is not a whole CHARX file, which is a zip that holds card.json.")
    return None


def card_json(card: Card) -> bytes:
    return json_bytes(card_document(card))


def card_png(card: Card) -> bytes:
    """Apps that know only V2 read `chara`, and pass over the fields that are new in V3."""
    v3 = card_document(card)
    v2 = v3 | {"spec": "chara_card_v2", "spec_version": "2.0"}
    picture = pictures.portrait(card.picture) if card.picture else pictures.placeholder()
    texts = {"chara": base64.b64encode(json_bytes(v2)), "ccv3": base64.b64encode(json_bytes(v3))}
    return png.with_texts(picture, texts)


def stem(file_name: str) -> str:
    return PureWindowsPath(file_name).stem.strip() or "Unnamed"  # knows both kinds of slash


def document_in(data: bytes, words: re.Pattern[str]) -> Any:
    """JSON or YAML. A file that is neither is damaged if it has these `words`, or else None."""
    try:
        return parse(data)
    except LoadstoneError:
        if words.search(decode_text(data)):
            raise
        return None


def _from_text(data: bytes, name: str) -> Card | None:
    return card_from(document_in(data, _CARD_WORDS), name)


def _from_png(data: bytes, name: str) -> Card | None:
    texts = {chunk.keyword: chunk for chunk in png.chunks(data) if chunk.keyword}
    by_lower_case = {keyword.lower(): chunk for keyword, chunk in texts.items()}

    def asset(path: str) -> bytes | None:
        chunk = texts.get(_ASSET_KEYWORD + path)
        return _from_base64(chunk.text()) if chunk and chunk.kind == b"tEXt" else None

    problems: list[LoadstoneError] = []
    for chunk in filter(None, map(by_lower_case.get, pictures.CARD_KEYWORDS)):
        try:
            card = _held_card(_from_base64(chunk.text()), name)
        except LoadstoneError as error:
            problems.append(error)
            continue
        if problems:
            card = replace(card, notes=("Its V3 card is damaged, so its V2 card was read.",))
        return with_assets(replace(card, picture=data), ("__asset:",), asset)
    if problems:
        raise bad_file(f"The card in the picture is damaged. {problems[0]}")
    if not any(chunk.kind == b"IEND" for chunk in png.chunks(data)):
        raise bad_file("The picture is cut short, and holds no character card. Get it again.")
    return None


def _from_base64(text: bytes) -> bytes:
    if not text.lstrip().startswith(b"{"):  # a few editors leave the JSON as it is
        with suppress(ValueError):
            return base64.b64decode(text + b"==", b"-_")
    return text


def _held_card(data: bytes, name: str) -> Card:
    if card := card_from(parse(data), name):
        return card
    raise bad_file("What stands in the card's place has none of a card's fields.")


def _from_charx(data: bytes, name: str) -> Card | None:
    if data.count(b"PK\1\2") > MAX_MEMBERS:  # opening it would make an object of each
        raise bad_file(f"It holds more than {MAX_MEMBERS:,} files, which is too many for a card.")
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return None
    members = {info.filename: info for info in archive.infolist() if info.file_size}
    unread = dict(members)

    def read(path: str) -> bytes | None:
        if path not in members or path.startswith("/") or ".." in path.split("/"):
            return None
        unread.pop(path, None)
        return b"".join(unzipped(archive, members[path], MAX_MEMBER_BYTES))

    if (document := read("card.json")) is None:
        return None
    # The spec's own spelling comes first.
    card = with_assets(_held_card(document, name), ("embeded://", "embedded://"), read)
    if unread:
        note = f"Files that are not among its assets were left out: {some([*unread])}."
        card = replace(card, notes=(*card.notes, note))
    return card

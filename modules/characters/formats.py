"""Reads and writes the files that characters travel in."""

from modules.characters.card import Card


def read_card(data: bytes, file_name: str) -> Card | None:
    """None if the file is not a card. A damaged one, or a picture that holds none, is an error."""
    return None

"""What every reader gives."""

from typing import NamedTuple


class Extract(NamedTuple):
    text: str
    share: float = 1  # of the whole file. A reader may stop once it has enough


class Unreadable(Exception):
    """Its message goes on from the file's name: what is wrong, then what to try."""

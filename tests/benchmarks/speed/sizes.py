"""How much each workload reads and writes, in tokens."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    context: int = 8192
    reply: int = 64
    short_reply: int = 24  # where a token is slow, or a row needs very many rounds
    edit: int = 128
    prompt: int = 1100
    depths: tuple[int, ...] = (0, 1100, 3200)
    chat: int = 3000
    chat_context: int = 4096
    turn: int = 150
    turns: int = 20
    typing_seconds: float = 10
    bandwidth_bytes: int = 2**30  # far more than any cache holds
    patience: float = 1  # multiplies the time that a row may take


USUAL = Sizes()
# For a model ten times the size, on two cores.
LARGE = Sizes(
    reply=24, short_reply=12, prompt=256, depths=(0, 512), chat=600, chat_context=1024, patience=1.5
)
TOY = Sizes(1024, 6, 4, 8, 64, (0, 64), 160, 320, 45, 4, 0.2, 2**22)

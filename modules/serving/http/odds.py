"""Reads `logprobs`, in the shape of chat completions or the older one of completions."""

from collections.abc import Iterator
from typing import Any

from loaders.protocol import Odds

IMPOSSIBLE = -9999.0  # as OpenAI writes it, since JSON has no infinity


def read_odds(logprobs: Any, rivals: int) -> Iterator[Odds]:
    if not logprobs:
        return
    for entry in logprobs.get("content") or _restated(logprobs):
        others = sorted(map(_rival, entry.get("top_logprobs") or ()), key=_unlikeliness)
        yield Odds(*_identity(entry), _number(entry.get("logprob")), tuple(others[:rivals]))


def _restated(logprobs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    tops = logprobs.get("top_logprobs") or ()
    for index, token in enumerate(logprobs.get("tokens") or ()):
        top = (tops[index] if index < len(tops) else None) or {}
        others = [{"token": text, "logprob": logprob} for text, logprob in top.items()]
        yield {"token": token, "logprob": logprobs["token_logprobs"][index], "top_logprobs": others}


def _rival(entry: dict[str, Any]) -> Odds:
    logprob = _number(entry.get("logprob"))
    return Odds(*_identity(entry), IMPOSSIBLE if logprob is None else logprob)


def _identity(entry: dict[str, Any]) -> tuple[int, str]:
    spelling = bytes(list(entry.get("bytes") or ())) or entry["token"].encode(errors="replace")
    return int(entry.get("id", -1)), spelling.decode("latin-1")


def _number(logprob: Any) -> float | None:
    return None if logprob is None else min(0.0, max(IMPOSSIBLE, float(logprob)))


def _unlikeliness(odds: Odds) -> float:
    return -(odds.logprob or 0)

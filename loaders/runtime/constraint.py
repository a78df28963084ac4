"""Holds a reply's answer to a grammar, and leaves the reasoning before it free."""

import functools
from collections.abc import Sequence

import numpy as np

from loaders.hooks import Tokenizer
from loaders.protocol import well_formed
from loaders.reasoning import Style
from loaders.runtime.grammar import Grammar
from loaders.runtime.prompt import Prompt
from loaders.runtime.sampling.candidates import Mask


class Constraint:
    """The answer meets one of the grammars.

    Before it, the model may write each marker of its reasoning style once.
    """

    def __init__(
        self, grammars: Sequence[Grammar], tokenizer: Tokenizer, prompt: Prompt, prefill: str
    ) -> None:
        self._grammars = grammars  # those that the answer so far fits
        self._tokenizer, self._style = tokenizer, prompt.style
        self._ends = [token for token in prompt.end_tokens if token < len(tokenizer.pieces)]
        self._markers = dict(_markers(tokenizer, self._style))  # those not yet written
        self._written: tuple[int, ...] = ()  # of a marker
        self._thought: bytes | None = None  # the end of it, while the model reasons
        self.is_answering = prompt.is_answering
        if prefill:
            grammars[0].begin_with(well_formed(prefill))
        elif not prompt.is_answering and (
            prompt.thought or prompt.text.rstrip().endswith(self._style.opener)
        ):
            self._thought = b""
            self._markers.pop(tuple(tokenizer.encode(self._style.opener)), None)

    @property
    def is_met(self) -> bool:
        return self._thought is None and any(each.is_met for each in self._grammars)

    @property
    def is_finished(self) -> bool:
        return self.is_answering and all(each.is_finished for each in self._grammars)

    @property
    def warnings(self) -> list[str]:
        grammar = self._grammars[0]
        unmet = [] if self.is_met else [f"The reply ended before it met {grammar.name}."]
        return grammar.warnings + unmet

    def allowed(self) -> Mask:
        if self._thought is not None:
            return self._allowed_in_thought(self._thought)
        # What began as a marker may yet turn out to be the start of a call.
        grammars = self._after(self._written) if self._written else self._grammars
        masks = [each.allowed() for each in grammars]
        masks = masks or [np.zeros(len(self._tokenizer.pieces), np.bool_)]
        allowed: Mask = functools.reduce(np.logical_or, masks)
        allowed[self._ends] = self.is_met and not self._written
        allowed[self._next_in_markers()] = True
        if not allowed.any():
            raise self._grammars[0].refusal("None of this model's tokens can continue the answer.")
        return allowed

    def add(self, token: int) -> None:
        if self._thought is not None:
            self._think(self._thought, token)
        elif token in self._next_in_markers():
            self._written += (token,)
            if marker := self._markers.pop(self._written, None):
                self._written, self._thought = (), b"" if marker == self._style.opener else None
        elif token not in self._ends:
            self.is_answering = True
            if self._written or len(self._grammars) > 1:
                self._grammars, self._written = self._after((*self._written, token)), ()
            else:
                self._grammars[0].add(token)

    def _after(self, tokens: Sequence[int]) -> list[Grammar]:
        return [*filter(None, (each.after(tokens) for each in self._grammars))]

    def _next_in_markers(self) -> list[int]:
        written = len(self._written)
        begun = (tokens for tokens in self._markers if tokens[:written] == self._written)
        return [] if self.is_answering else [tokens[written] for tokens in begun]

    def _think(self, thought: bytes, token: int) -> None:
        piece, closer = self._tokenizer.pieces[token], self._style.closer.encode()
        if token in self._tokenizer.control_ids and not self._style.uses(piece.decode()):
            return  # as in the reply's text, it is not there
        self._thought = (thought + piece)[-len(closer) :]
        if closer in thought + piece:
            self._thought = None
            # Blank lines are usual here, and are not shown.
            self._markers |= {(each,): "\n" for each in _blank_lines(self._tokenizer)}

    def _allowed_in_thought(self, thought: bytes) -> Mask:
        """Anything but the reply's end, or a token that would close it and begin to answer."""
        closer = self._style.closer.encode()
        begun = max(size for size in range(len(closer)) if thought.endswith(closer[:size]))
        allowed = np.ones(len(self._tokenizer.pieces), np.bool_)
        allowed[self._ends + _overshooting(self._tokenizer, closer, begun)] = False
        return allowed


@functools.lru_cache(maxsize=4)
def _markers(tokenizer: Tokenizer, style: Style) -> dict[tuple[int, ...], str]:
    """By their tokens. Only those that begin unmistakably: not with a plain "<"."""
    spelt = {tuple(tokenizer.encode(text)): text for text in (style.opener, *style.headers)}
    return {
        tokens: text
        for tokens, text in spelt.items()
        if tokenizer.decode(tokens) == text
        and (len(tokens) == 1 or tokens[0] in tokenizer.control_ids)
    }


@functools.lru_cache(maxsize=1)
def _blank_lines(tokenizer: Tokenizer) -> list[int]:
    return [token for token, piece in enumerate(tokenizer.pieces) if piece in (b"\n", b"\n\n")]


@functools.lru_cache(maxsize=16)
def _overshooting(tokenizer: Tokenizer, closer: bytes, begun: int) -> list[int]:
    rests = ((closer[:begun] + piece).partition(closer)[2] for piece in tokenizer.pieces)
    return [token for token, rest in enumerate(rests) if rest.strip(b"\n")]

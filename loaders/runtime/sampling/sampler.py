"""One request's sampler, with a random generator of its own.

Its authorities, from the highest: a constraint, the bans, extensions' processors, the samplers.
One that would leave no token gives way for that token.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from loaders.errors import LoadstoneError
from loaders.hooks import Processor
from loaders.runtime.engine import Logits
from loaders.runtime.sampling.candidates import Candidates, Mask
from loaders.runtime.sampling.nucleus import try_nucleus
from loaders.runtime.sampling.steps import bans, biases, samplers
from loaders.sampling import Sampling


class Sampler:
    def __init__(
        self,
        settings: Sampling,
        size: int,
        prompt_length: int = 0,
        seed: int = 0,
        end_tokens: Collection[int] = (),
        processors: Sequence[Processor] = (),
        named: Mapping[str, Processor] | None = None,
    ) -> None:
        """`size` is the vocabulary's. Extensions come guarded: they leave their input as it is."""
        # Once glibc has freed a large block, it keeps freed rows instead of handing them back to
        # the system after every token, which doubles a token's time.
        np.empty(16 << 20, np.uint8)
        self._ids = np.arange(size)
        self._is_greedy = settings.temperature == 0
        # Named, because numpy's default generator may change and seeds must not.
        self._random = np.random.Generator(np.random.PCG64(seed))
        self._processors = processors
        self._bans, self._biases = bans(settings, size, end_tokens), biases(settings, size)
        self._samplers = samplers(settings, prompt_length, self._random, named or {})
        # Unless an extension has taken its place.
        self._top_p = None if self._is_greedy or "top_p" in (named or {}) else settings.top_p
        self._overruled: dict[str, None] = {}

    @property
    def warnings(self) -> list[str]:
        return [f"{name} left no token to choose, and was overruled." for name in self._overruled]

    def pick(self, logits: Logits, tokens: Sequence[int], allowed: Mask | None = None) -> int:
        """`tokens` is the prompt and the reply so far. `allowed` is a constraint's verdict."""
        pool = Candidates(self._ids, logits, len(self._ids))
        if allowed is not None and np.isfinite(pool.best):
            pool = Candidates(np.flatnonzero(allowed), logits[allowed], pool.size)
        if not np.isfinite(pool.best):
            raise LoadstoneError(
                "The model's output is not a number. Its weights may be damaged, or this loader "
                "may not suit the hardware: download it again, or try another loader.",
                "bad_logits",
            )
        with np.errstate(over="ignore", under="ignore"):  # a logit that falls to -inf is out
            for name, ids in self._bans.items():
                pool = self._unless_empty(name, pool.without(ids), pool)
            if self._processors:
                # They see the model's whole row, so that a constraint cannot make one fail.
                for process in self._processors:
                    logits = process(tokens, logits)
                pool = self._unless_empty("An extension", pool.adopting(logits), pool)
            if self._biases:
                pool = pool.plus(*self._biases)
            for name, step in self._samplers.items():
                if self._top_p and name == "top_p" == next(reversed(self._samplers)):
                    token = try_nucleus(pool, self._top_p, self._random)
                    if token is not None:
                        return token
                pool = self._unless_empty(name, step(pool, tokens), pool)
            return pool.likeliest() if self._is_greedy else pool.draw(self._random)

    def _unless_empty(self, name: str, after: Candidates, before: Candidates) -> Candidates:
        if after.is_empty:
            self._overruled[name] = None
        return before if after.is_empty else after


def fitted(logits: Logits, size: int) -> Logits:
    """A logit for each token. Engines pad rows, and some tokenizers name more than the model."""
    missing = size - len(logits)
    return np.pad(logits, (0, missing), constant_values=-np.inf) if missing > 0 else logits[:size]

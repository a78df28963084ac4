"""Turns a request's settings into its steps, in order. One that would do nothing is left out."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from loaders.errors import LoadstoneError
from loaders.hooks import Processor
from loaders.runtime.engine import Logits
from loaders.runtime.sampling import shaping
from loaders.runtime.sampling.candidates import Candidates, Ids
from loaders.runtime.sampling.mirostat import Mirostat
from loaders.runtime.sampling.repetition import Repetition
from loaders.sampling import Sampling, sampler_order

Step = Callable[[Candidates, Sequence[int]], Candidates]  # with the prompt and the reply so far


def bans(settings: Sampling, size: int, end_tokens: Collection[int]) -> dict[str, Ids]:
    banned = {
        "banned_tokens": _ids("banned_tokens", settings.banned_tokens, size),
        "ban_eos_token": np.array([*end_tokens], np.intp),
    }
    return {name: ids for name, ids in banned.items() if getattr(settings, name)}


def biases(settings: Sampling, size: int) -> tuple[Ids, Logits] | None:
    ids = _ids("logit_bias", [*map(int, settings.logit_bias)], size)
    return (ids, np.array([*settings.logit_bias.values()], np.float32)) if len(ids) else None


def samplers(
    settings: Sampling,
    prompt_length: int,
    random: np.random.Generator,
    extensions: Mapping[str, Processor],
) -> dict[str, Step]:
    """An extension's sampler takes the place of a built-in one of the same name."""
    built_in = _built_in(settings, Repetition(settings, prompt_length), random)
    active = {name: step for name, (is_on, step) in built_in.items() if is_on}
    active |= {name: _extended(process) for name, process in extensions.items()}
    return {name: active[name] for name in sampler_order(settings, extensions) if name in active}


def _built_in(
    s: Sampling, repetition: Repetition, random: np.random.Generator
) -> dict[str, tuple[object, Step]]:
    """By name: whether it is on, and its step."""
    dynatemp = s.dynatemp_low, s.dynatemp_high, s.dynatemp_exponent
    smoothing = s.smoothing_factor, s.smoothing_curve
    is_fixed = s.temperature != 1 and not s.dynamic_temperature
    return {
        "repetition_penalty": (s.repetition_penalty != 1, repetition.scale),
        "presence_penalty": (s.presence_penalty, repetition.presence),
        "frequency_penalty": (s.frequency_penalty, repetition.frequency),
        "top_n_sigma": (s.top_n_sigma > 0, _step(shaping.top_n_sigma, s.top_n_sigma)),
        "temperature": (is_fixed, _step(shaping.temperature, s.temperature)),
        "dynamic_temperature": (
            s.dynamic_temperature,
            _step(shaping.dynamic_temperature, *dynatemp),
        ),
        "quadratic_sampling": (s.smoothing_factor, _step(shaping.smoothing, *smoothing)),
        "top_k": (s.top_k > 0, _step(shaping.top_k, s.top_k)),
        "top_p": (s.top_p < 1, _step(shaping.top_p, s.top_p)),
        "typical_p": (s.typical_p < 1, _step(shaping.typical, s.typical_p)),
        "epsilon_cutoff": (s.epsilon_cutoff, _step(shaping.epsilon, s.epsilon_cutoff)),
        "eta_cutoff": (s.eta_cutoff, _step(shaping.eta, s.eta_cutoff)),
        "tfs": (s.tfs < 1, _step(shaping.tail_free, s.tfs)),
        "top_a": (s.top_a, _step(shaping.top_a, s.top_a)),
        "min_p": (s.min_p, _step(shaping.min_p, s.min_p)),
        "mirostat": (s.mirostat_mode, Mirostat(s, random)),
        "no_repeat_ngram": (s.no_repeat_ngram_size, repetition.no_repeat_ngram),
    }


def _step(shape: Callable[..., Candidates], *values: float) -> Step:
    return lambda pool, _: shape(pool.living(), *values)


def _extended(process: Processor) -> Step:
    def step(pool: Candidates, tokens: Sequence[int]) -> Candidates:
        return pool.adopting(process(tokens, pool.row()))

    return step


def _ids(name: str, tokens: Sequence[int], size: int) -> Ids:
    if tokens and max(tokens) >= size:
        message = f"{name} has the token {max(tokens)}, but this model's ids end at {size - 1}."
        raise LoadstoneError(message, "invalid_request", name)
    return np.array(tokens, np.intp)

"""With the same logits and seed, every engine's reply is the same, whatever the samplers."""

import zlib

import numpy as np
import pytest

from loaders.protocol import Done
from tests.support.engines import open_engine, repacked
from tests.support.sampling import bundled
from tests.support.scripted import Bench

EXTENSIONS = (
    bundled("dry_xtc", dry_multiplier=0.8, dry_allowed_length=1, xtc_probability=0.5),
    bundled("phrase_ban", phrases=("e",)),
)
CUT_OFFS = {"top_k": 200, "top_p": 0.95, "typical_p": 0.9, "tfs": 0.99, "top_n_sigma": 3}


@pytest.fixture(scope="module")
def benches(tiny_llama, tmp_path_factory):
    gguf = repacked(tiny_llama, tmp_path_factory.mktemp("repacked"))
    engines = open_engine("transformers", tiny_llama), open_engine("llama.cpp", gguf)
    return [Bench(with_fixed_logits(engine)) for engine in engines]


def with_fixed_logits(engine):
    """Kernels differ in their last bits, so each row is replaced by one that its token decides."""
    forward = engine.forward

    def noise(run, rows):
        random = np.random.default_rng(zlib.crc32(repr(run.tokens[-1]).encode()))
        return random.normal(scale=2, size=rows.shape).astype(np.float32)

    engine.forward = lambda runs: list(map(noise, runs, forward(runs)))
    return engine


@pytest.mark.parametrize(
    "settings",
    [
        CUT_OFFS | {"repetition_penalty": 1.2, "no_repeat_ngram_size": 2, "temperature_last": True},
        {"mirostat_mode": 2, "smoothing_factor": 0.3, "frequency_penalty": 1},
        {"extensions": EXTENSIONS},
        {"json_schema": '{"type": "array", "items": {"type": "string"}, "minItems": 3}'},
    ],
)
def test_the_same_logits_and_seed_give_the_same_reply(benches, settings):
    usual = {"temperature": 1.2, "ban_eos_token": True, "max_tokens": 24}
    first, second = (
        [bench.ask(seed=seed, **usual, **settings) for seed in (1, 2)] for bench in benches
    )
    assert all(isinstance(reply.end, Done) for reply in first + second)
    assert [reply.text for reply in first] == [reply.text for reply in second]
    assert first[0].text != first[1].text

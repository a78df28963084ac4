"""For tests of samplers: bundled extensions as a worker gets them, and made-up vocabularies."""

import numpy as np

from loaders.protocol import WorkerExtension
from loaders.runtime.sampling.sampler import Sampler
from loaders.sampling import Sampling
from modules.extensions.manifest import read_manifest
from modules.paths import ROOT
from tests.support.scripted import ScriptedEngine


def bundled(name, **values):
    manifest = read_manifest(name, ROOT / "extensions" / name, "bundled")
    settings = manifest.settings | manifest.sampler_settings
    defaults = {key: setting.default for key, setting in settings.items()}
    return WorkerExtension(name, str(manifest.folder), 0, defaults | values)


def worded_engine(words=(), **options):
    """With `words` in its vocabulary. Its logits are noise over all of it, from a fixed seed."""
    engine = ScriptedEngine(words, **options)
    random = np.random.default_rng(0)
    engine._logits = lambda run: random.normal(size=(run.rows, len(engine.pieces))).astype("f4")
    return engine


def row(*values):
    return np.array(values, dtype=np.float32)


def odds_of(logits, tokens=(), prompt_length=0, named=None, **settings):
    """The probability with which the sampler would draw each token."""
    odds = np.zeros(len(logits))

    def look(_, final):
        odds[:] = np.exp(final.astype(float) - final.max())
        return final

    sampler = Sampler(Sampling(**settings), len(logits), prompt_length, named=named)
    sampler._samplers["look"] = lambda pool, _: pool.adopting(look(tokens, pool.row()))
    sampler.pick(logits, tokens)
    return odds / odds.sum()

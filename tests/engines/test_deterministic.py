"""The deterministic promise, on real workers. Equal odds, to the bit, show more than equal text."""

from contextlib import closing

import pytest

from loaders.protocol import Delta, Generate, Message, Odds
from loaders.sampling import Sampling
from modules.services import Services

STORY = "The keeper climbed the lighthouse stairs each night to trim the lamp. " * 6


def request(text=STORY, seed=7, max_tokens=16):
    return Generate((Message("user", text),), Sampling(seed=seed, max_tokens=max_tokens), odds=0)


def outcome(events):
    *events, done = events
    text = "".join(each.text for each in events if isinstance(each, Delta))
    return (text, [each.logprob for each in events if isinstance(each, Odds)]), done.cached_tokens


def prove(services, path, options):
    model, options = services.library.at(path), {"deterministic": True, **options}
    with services.manager.private(model, options) as loaded:
        backend = loaded.backend
        cold, cached = outcome(backend.generate(request()))
        assert (bool(cold[0]), cached) == (True, 0)
        warm, cached = outcome(backend.generate(request()))
        assert (warm, cached >= 64) == (cold, True)
        backend.use_threads(options["threads"] + 1)
        others = [request(STORY[: 60 * n] + "Why?", n, max_tokens=2) for n in range(8)]
        running = [backend.generate(each) for each in (*others[:4], request(), *others[4:])]
        assert [outcome(each)[0] for each in running][4] == cold
        assert outcome(backend.generate(request(seed=8)))[0] != cold
    with services.manager.private(model, options) as restarted:
        assert outcome(restarted.backend.generate(request()))[0] == cold


@pytest.mark.parametrize("loader", ["llama.cpp", "transformers"])
def test_a_seed_gives_the_same_bits_cold_warm_among_eight_and_after_a_restart(
    loader, small_model, tmp_path
):
    services = Services(tmp_path)
    with closing(services.database):
        prove(services, small_model, {"loader": loader, "threads": 1, "ctx_size": 1024})


@pytest.mark.long
@pytest.mark.parametrize("loader", ["llama.cpp", "transformers"])
@pytest.mark.parametrize("more", [{"cache_type": "q8"}, {"flash_attention": "off"}, {}])
def test_it_holds_with_two_threads_and_other_kernels(loader, more, small_model, tmp_path):
    prove(Services(tmp_path), small_model, {"loader": loader, "threads": 2, **more})

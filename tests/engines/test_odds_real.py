"""A real model's log-probabilities, against Transformers' own calculation."""

import pytest
import torch
import transformers

from loaders.engines.transformers import cache
from loaders.protocol import Odds
from loaders.runtime import scheduler
from tests.engines.test_contract import STORY
from tests.support.engines import open_engine
from tests.support.scripted import Bench


def test_they_are_those_of_one_plain_forward(small_model, monkeypatch):
    monkeypatch.setattr(cache, "_Half", cache.Unrounded)  # as the plain forward's cache is
    engine = open_engine("transformers", small_model, settings={"dtype": "float32"})
    monkeypatch.setattr(scheduler, "MOST_LOGITS", 16 * engine.info.vocabulary.size)
    bench = Bench(engine)
    bench.ask(text=STORY[:60], max_tokens=0)  # for the cache to hold some of it
    reply = bench.ask(text=STORY, max_tokens=3, odds=3, prompt_odds=True, temperature=2, seed=1)
    first, *odds = (event for event in reply.events if isinstance(event, Odds))
    model = transformers.AutoModelForCausalLM.from_pretrained(small_model, dtype=torch.float32)
    with torch.inference_mode():
        ids = torch.tensor([[each.token for each in (first, *odds)]])
        rows = model(ids).logits[0, :-1].log_softmax(-1)
    assert len(odds) == len(engine.encode(STORY)) + 2
    for each, row in zip(odds, rows, strict=True):
        values, tokens = row.topk(3)
        assert each.logprob == pytest.approx(row[each.token].item(), abs=1e-3)
        assert [rival.token for rival in each.rivals] == tokens.tolist()
        assert [rival.logprob for rival in each.rivals] == pytest.approx(values.tolist(), abs=1e-3)

"""What a llama.cpp plan says of long contexts and quantised caches on a CPU."""

import re

import pytest

from tests.app.test_planner import best
from tests.support.models import GPTQ, LLAMA_8B, MIXTRAL, machine

SMOL_360M = {"model_type": "llama", "hidden_size": 960, "intermediate_size": 2560}
SMOL_360M |= {"num_hidden_layers": 32, "num_attention_heads": 15, "num_key_value_heads": 5}
SMOL_360M = LLAMA_8B | SMOL_360M | {"vocab_size": 49152, "tie_word_embeddings": True}


def plan(config=LLAMA_8B, quantisation=GPTQ, cards=(), **options):
    return best(config, quantisation, machine(*cards), loader="llama.cpp", **options)


def times_slower(*arguments, **options):
    found = re.search(r"writes (\d+) to (\d+) times", " ".join(plan(*arguments, **options).reasons))
    return found and tuple(map(int, found.groups()))


@pytest.mark.parametrize(("flash", "measured"), [("on", 3.6), ("on", 6.4), ("off", 2.6)])
def test_the_range_holds_what_was_measured(flash, measured):
    options = {"quantise": "4bit", "ctx_size": 3200, "flash_attention": flash}
    least, most = times_slower(SMOL_360M, None, **options)
    assert least < measured < most


def test_it_is_said_only_where_it_matters():
    assert times_slower(ctx_size=32768) > times_slower(ctx_size=8192)
    assert not times_slower(ctx_size=2048)
    assert not times_slower(cards=["RTX 3090"])
    assert not times_slower(MIXTRAL)


def test_a_window_bounds_it():
    gemma = LLAMA_8B | {"model_type": "gemma3_text", "sliding_window": 512, "head_dim": 128}
    assert times_slower(gemma, ctx_size=65536) < times_slower(ctx_size=32768)


def test_a_quantised_cache_is_said_to_slow_prompts_only_with_flash_attention_on_a_cpu():
    def is_said(**options):
        return any("reads long prompts" in reason for reason in plan(**options).reasons)

    assert is_said(cache_type="q8")
    assert not is_said()
    assert not is_said(cache_type="q8", flash_attention="off")
    assert not is_said(cache_type="q8", cards=["RTX 3090"])


def test_a_cpu_reads_smaller_batches_without_flash_attention():
    assert plan().settings["batch_size"] == 512
    assert plan(flash_attention="off").settings["batch_size"] == 128
    assert plan(flash_attention="off", batch_size=256).settings["batch_size"] == 256
    assert plan(cards=["Tesla P40"]).settings["batch_size"] == 512

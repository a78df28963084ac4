"""Which model may draft for which, and where it goes: logic on facts."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.facts import Layer
from modules.planning.drafting import DraftPlan, may_be_related, plan_draft, takes_draft
from modules.planning.planner import rank_plans
from modules.serving.room import Claim
from tests.support.models import (
    LLAMA_8B,
    LLAMA_70B,
    MIXTRAL,
    QWEN_32B,
    described,
    llama_config,
    machine,
)
from tests.support.pretend_pool import SPECS

LLAMA_1B = llama_config(2048, 16, 32, 8, 8192, 128256, 4096, tie_word_embeddings=True)
LLAMA_3B = llama_config(3072, 28, 24, 8, 8192, 128256, 8192, tie_word_embeddings=True)
QWEN_HALF_B = llama_config(896, 24, 14, 2, 4864, 151936, 32768, tie_word_embeddings=True)


def gguf(config, bits=4.5):
    facts = described(config)
    weights = facts.weights.scaled(tables=bits / 16, layers=bits / 16)
    return replace(facts, format="gguf", weights=weights)


def best_plan(model, hardware, **options):
    return rank_plans(model, hardware, options, SPECS).plans[0]


def drafted(model, draft, hardware=None, **options):
    plan = best_plan(model, hardware := hardware or machine(ram_gib=256), **options)
    return plan, plan_draft(model, plan, draft, hardware)


def with_layers(model, layer):
    return replace(model, shape=replace(model.shape, layers=(*model.shape.layers[1:], layer)))


@pytest.mark.parametrize(
    ("model", "draft", "pays"),
    [
        (gguf(QWEN_32B), gguf(QWEN_HALF_B, 16), True),
        (gguf(LLAMA_70B), gguf(LLAMA_3B), True),
        (gguf(LLAMA_8B), gguf(LLAMA_1B), True),
        (gguf(LLAMA_8B), gguf(LLAMA_1B, 8.5), False),
        (gguf(LLAMA_8B), gguf(LLAMA_3B), False),
        (gguf(MIXTRAL), gguf(LLAMA_3B), False),  # a token reads few of its experts
    ],
)
def test_a_draft_must_be_far_cheaper_than_its_model(model, draft, pays):
    found = drafted(model, draft)[1]
    assert isinstance(found, DraftPlan) if pays else "seldom pays" in found


def test_a_folder_costs_what_its_repack_does():
    folder, draft = described(LLAMA_8B), gguf(LLAMA_1B, 16)
    assert isinstance(drafted(folder, draft)[1], DraftPlan)
    assert "seldom pays" in drafted(folder, draft, quantise="4bit")[1]


def test_vocabularies_may_differ_by_their_padding_alone():
    assert may_be_related(gguf(QWEN_32B), gguf(QWEN_HALF_B))
    assert not may_be_related(gguf(QWEN_32B), gguf(LLAMA_1B))
    assert not may_be_related(gguf(QWEN_32B), replace(gguf(QWEN_HALF_B), embeds=True))


def test_only_a_plan_that_speculates_on_a_gguf_takes_one():
    model, folder, here = gguf(LLAMA_8B), described(LLAMA_8B), machine()
    assert takes_draft(model, best_plan(model, here))
    assert takes_draft(folder, repacking := best_plan(folder, here))
    assert not takes_draft(folder, replace(repacking, repack=None))
    assert not takes_draft(model, best_plan(model, here, speculation="off"))
    assert not takes_draft(model, best_plan(model, here, deterministic=True))


@pytest.mark.parametrize("layer", [Layer(64, 64, window=512), Layer(state=64)])
def test_both_must_be_able_to_rewind(layer):
    model = with_layers(gguf(LLAMA_8B), layer)
    assert not takes_draft(model, best_plan(model, machine()))
    assert "take back" in drafted(gguf(LLAMA_8B), with_layers(gguf(LLAMA_1B), layer))[1]


@settings(max_examples=40)
@given(st.floats(5, 12), st.sampled_from([(), ("RTX 3070",), ("GTX 1660",), ("M2",)]))
def test_it_takes_only_what_the_plan_leaves(ram_gib, cards):
    plan, found = drafted(gguf(LLAMA_8B), gguf(LLAMA_1B), machine(*cards, ram_gib=ram_gib))
    if isinstance(found, str):
        assert "memory" in found
        return
    planned = {use.gpu: use for use in (*plan.placement.gpus, plan.placement.ram)}
    for use in (*found.placement.gpus, found.placement.ram):
        assert use.total + planned[use.gpu].total < planned[use.gpu].free
    assert found.placement.devices[0].gpu in [use.gpu for use in plan.placement.devices]


def test_a_full_gpu_does_not_send_it_to_the_cpu():
    plan, found = drafted(gguf(LLAMA_8B), gguf(LLAMA_1B), machine("GTX 1660"))
    assert not plan.placement.uses_cpu
    assert "memory" in found


def test_its_request_has_its_own_device_and_none_of_the_models_own_settings():
    hardware = machine("RTX 3090", "RTX 5090")
    plan, found = drafted(gguf(LLAMA_70B), gguf(LLAMA_1B), hardware, cache_type="q8")
    plan = replace(plan, settings=plan.settings | {"lora": "for-the-70b.gguf"})
    request = plan_draft(gguf(LLAMA_70B), plan, gguf(LLAMA_1B), hardware).load_request(
        plan, Path("d")
    )
    assert (request.gpu_layers, request.cpu_layers) == ((0, 16), 0)
    assert (request.path, request.ctx_size, request.cache_type) == ("d", 4096, "f16")
    assert "lora" not in request.settings

    def claim(draft):
        return Claim.of(SimpleNamespace(plan=plan, draft=draft, backend=SimpleNamespace(own_ram=0)))

    alone, both = claim(None), claim(SimpleNamespace(plan=found))
    assert both.by_gpu == {
        "0": alone.by_gpu["0"],
        "1": alone.by_gpu["1"] + found.placement.gpus[0].total,
    }
    assert both.unseen_ram == alone.unseen_ram + found.placement.ram.total

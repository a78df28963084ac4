"""A model keeps its plan as the machine changes around it."""

from dataclasses import replace
from pathlib import Path

import pytest

from loaders.registry import find_loaders
from modules.library.inspection import Model
from modules.planning.planner import rank_plans
from modules.serving.kept_plans import KEPT, KeptPlans, wish_of
from modules.storage.database import Database
from modules.storage.records import Records
from tests.support.models import LLAMA_8B, described, machine

MODEL = Model("m", Path("m"), described(LLAMA_8B))
BOTH = ("llama.cpp", "transformers")


@pytest.fixture
def load(tmp_path):
    kept = KeptPlans(Records(Database(tmp_path / "db"), "kept"))

    def load(loaders=BOTH, vram=None, is_stand_in=False, environment="e1", **options):
        here = machine("RTX 3090") if vram else machine()
        here = replace(here, ram_mib=2**17, free_ram_mib=2**17)
        here = replace(here, gpus=tuple(replace(gpu, free_mib=vram) for gpu in here.gpus))

        def rank(options):
            specs = [spec for spec in find_loaders() if spec.id in loaders]
            return rank_plans(MODEL.facts, here, options, specs)

        plan = kept.put_first(MODEL, options, afresh := rank(options), rank).plans[0]
        wish = wish_of(options, afresh)
        return plan, " ".join(
            kept.note_load(MODEL, wish, plan, environment, is_stand_in=is_stand_in)
        )

    return load


def test_a_better_loader_does_not_take_over(load):
    load(["transformers"])
    for options in ({}, {"threads": 3}, {"ctx_size": 1024}):
        plan, told = load(**options)
        assert (plan.loader.id, plan.reasons[0], told) == ("transformers", KEPT, "")


def test_a_stand_in_gives_way_and_the_user_is_told(load):
    load(["transformers"], is_stand_in=True)
    plan, told = load()
    assert plan.loader.id == "llama.cpp"
    assert "It had transformers on the CPU" in told
    assert "`--loader transformers " in told
    assert load()[1] == ""


def test_a_flag_given_once_does_not_stick(load):
    load(loader="transformers")
    load(ctx_size=512, cache_type="q8")
    plan, told = load()
    assert (plan.summary, told) == ("llama.cpp on the CPU, 8,192 tokens in f16", "")


def test_with_less_memory_it_says_so_each_time_and_then_comes_back(load):
    own, _ = load(["llama.cpp"], vram=24_000)
    for _ in range(2):
        squeezed, told = load(["llama.cpp"], vram=8000)
        assert squeezed.placement.ram.layers
        assert f"It had {own.summary}, and now has {squeezed.summary}" in told
    plan, told = load(["llama.cpp"], vram=24_000)
    assert plan.summary == own.summary
    assert f"It had {squeezed.summary}" in told


def test_more_memory_moves_no_layer(load):
    own, _ = load(["llama.cpp"], vram=8000)
    for vram in (9000, 24_000):
        plan, told = load(["llama.cpp"], vram=vram)
        assert (plan.summary, told) == (own.summary, "")
        assert plan.placement.ram.layers == own.placement.ram.layers


def test_another_environment_is_told_once(load):
    load()
    assert "`--environment e1` goes back" in load(environment="e2")[1]
    assert load(environment="e2")[1] == ""


def test_real_loads_keep_a_plan_but_private_ones_do_not(services, folder):
    model, manager = services.library.at(folder), services.manager
    with manager.private(model, {"threads": 1}):
        assert services.advisor.kept.records.values() == []
    assert manager.load(model, {"threads": 1}).changes == ()
    advice = services.advisor.advise(model, {}, manager.hardware_for_next_load())
    own = advice.ranking.plans[0]
    services.advisor.accept(advice, replace(own, ctx_size=2**24))  # which cannot fit
    loaded = manager.load(model, {"threads": 1})
    assert loaded.plan.summary == own.summary
    assert "--ctx-size 16777216" in loaded.changes[0]

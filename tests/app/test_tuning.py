"""The tuner: how it judges, what it leaves behind, and how its result joins a plan.

The workers are real. Only their speeds are scripted, so that no test depends on the clock.
"""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from modules.evaluation.runner import Task
from modules.evaluation.table.candidates import candidates
from modules.evaluation.tuning import tuner, workload
from modules.evaluation.tuning.judging import Speed, judge
from modules.evaluation.tuning.rivals import Rivals
from modules.evaluation.tuning.track import Track
from modules.evaluation.tuning.tuner import Tuner, forget_tuning
from modules.planning.cores import Cores
from modules.planning.probe import probe_hardware
from modules.progress import Cancelled
from modules.receipts.making import describe_load
from modules.receipts.options import options_for
from modules.serving.holds import Hold
from modules.serving.tuned_plan import NOT_USABLE, UNTUNED
from modules.serving.tunings import LAPSED, Tuning, describe_machine, describe_plan
from tests.support.models import LLAMA_8B, described, machine
from tests.support.repacks import edited_tensors
from tests.support.tiny import edit_json

# Which leaves only the repack's type to try.
FIXED = {"loader": "llama.cpp", "ctx_size": 256, "threads": 1}
FIXED |= {"flash_attention": "on", "batch_size": 64}
OWN = {"loader": "llama.cpp", "ctx_size": 256}
FOUND = {"threads": 3, "batch_size": 1024}


def race(gain, noise, seed):
    chance, rounds = random.Random(seed), []
    while not (rounds and judge(rounds).is_settled):
        drift = chance.uniform(50, 100)
        speeds = (drift * each * chance.lognormvariate(0, noise) for each in (gain, 1))
        rounds.append(tuple(Speed(speed * 5, speed) for speed in speeds))
    return judge(rounds).has_won, len(rounds)


@pytest.mark.parametrize(
    ("gain", "noise", "least", "most"),
    [(1, 0.1, 0, 0.08), (1.02, 0.001, 0, 0), (1.05, 0.005, 1, 1), (1.3, 0.05, 0.95, 1)],
)
def test_only_a_lead_beyond_the_noise_wins_however_the_machine_drifts(gain, noise, least, most):
    wins = [race(gain, noise, seed)[0] for seed in range(300)]
    assert least <= sum(wins) / len(wins) <= most


def test_a_hopeless_rival_gets_one_round_and_a_winner_at_least_three():
    assert (race(0.5, 0.01, 0), race(2, 0.01, 0)) == ((False, 1), (True, 3))


def test_faster_reading_does_not_buy_much_slower_writing():
    assert not judge([(Speed(150, 7), Speed(100, 10))] * 3).has_won


def test_faster_writing_is_worth_somewhat_slower_reading():
    assert judge([(Speed(65, 12.5), Speed(100, 10))] * 3).has_won


@pytest.mark.parametrize(("context", "depth"), [(256, 128), (1024, 512), (8192, 2048)])
def test_a_round_is_timed_halfway_through_the_context(context, depth, monkeypatch):
    monkeypatch.setattr(workload, "_time", lambda *_: Speed(1000, 100))
    capabilities = SimpleNamespace(context=context)
    backend = SimpleNamespace(capabilities=capabilities, tokenise=lambda _: range(99))
    found = workload.Workload.sized_for(backend, on_gpu=False)
    assert len(found.chat) == depth
    assert depth < depth + len(found.turn) <= context - found.written


@pytest.fixture
def model(services, folder):
    """In float16, with weights that bfloat16 holds too."""
    with edited_tensors(folder) as tensors:
        tensors |= {k: ((v * 1024).round() / 1024).bfloat16().half() for k, v in tensors.items()}
    edit_json(folder / "config.json", dtype="float16")
    return services.library.at(folder)


def script(monkeypatch, speed_of):
    """Returns the settings that were timed, in order."""
    real, timed = Track.time, []

    def time(track, entrant):
        real(track, entrant)
        timed.append(entrant.settings)
        return (speed := speed_of(entrant.settings)) and Speed(speed, speed)

    monkeypatch.setattr(Track, "time", time)
    return timed


def kinds(services):
    return [copy.kind for copy in services.repacks.copies()]


def test_a_winner_is_loaded_from_then_on_and_the_losers_copy_goes(services, model, monkeypatch):
    services.manager.load(model, FIXED)
    timed = script(monkeypatch, lambda settings: 20 if settings else 10)
    tuning = Tuner(services.manager, model, FIXED).run(Task())
    assert [bool(each) for each in timed] == [True, False, False, True, True, False]
    assert (tuning.settings, kinds(services)) == ({"repack_type": "bf16"}, ["bf16"])
    assert tuning.trials[0].reason == "It is 100% faster, and the noise is 0%."
    loaded = services.manager.load(model, FIXED)
    assert "repack_type was auto, and is bf16" in loaded.changes[0]

    # It begins from the defaults again, and here two workers do not fit together.
    monkeypatch.undo()
    script(monkeypatch, lambda settings: 5 if settings else 10)
    real = services.manager.private

    def one_at_a_time(*arguments):
        if any(each.is_private for each in services.manager._pool.residents):
            raise LoadstoneError("It does not fit.", "does_not_fit")
        return real(*arguments)

    monkeypatch.setattr(services.manager, "private", one_at_a_time)
    again = Tuner(services.manager, model, FIXED).run(Task())
    assert (again.settings, again.trials[0].against, kinds(services)) == ({}, "auto", ["exact"])


@pytest.mark.parametrize("end", ["cancelled", "disturbed", "no room", "late"])
def test_one_that_comes_to_nothing_leaves_nothing(services, model, monkeypatch, end):
    task = Task()
    script(monkeypatch, lambda _: setattr(task, "is_cancelled", end == "cancelled"))
    work = Tuner(services.manager, model, FIXED)
    if end == "no room":
        services.repacks.set_budget(work.rivals().plan.repack_size * 1.9 / 2**30)
    monkeypatch.setattr(tuner, "MOST_SECONDS", 0 if end == "late" else 1e6)
    cause = {"disturbed": "Other programs", "no room": "has no room", "late": "had used"}.get(end)
    with pytest.raises(LoadstoneError if cause else Cancelled, match=cause):
        work.run(task)
    assert (services.advisor.tunings.of(model.path), kinds(services)) == ([], ["exact"])
    assert not services.manager._pool.residents


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"deterministic": True}, "never tuned"),
        ({"ctx_size": 64}, "at least 256"),
        (FIXED, "nothing to tune"),
    ],
)
def test_what_cannot_be_tuned_says_why(services, tiny_llama, options, cause):
    with pytest.raises(LoadstoneError, match=cause):
        Tuner(services.manager, services.library.at(tiny_llama), OWN | options).run(Task())


def test_a_locked_model_refuses(services, tiny_llama):
    manager, model = services.manager, services.library.at(tiny_llama)
    manager.holds[model.path] = Hold("a.lock", OWN, "", Sampling(), None, print)
    for change in (Tuner(manager, model, {}).rivals, lambda: forget_tuning(manager, model)):
        with pytest.raises(LoadstoneError, match=r"locked by a\.lock"):
            change()


def test_on_a_gpu_it_tries_larger_batches_and_no_threads(services, tiny_llama):
    model = replace(services.library.at(tiny_llama), facts=described(LLAMA_8B))
    advice = services.advisor.advise(model, {}, probe_hardware())
    tried = {}
    for here in (machine("RTX 3090"), machine(ram_gib=64)):
        (plan,) = services.advisor.rank_elsewhere(model.facts, here, OWN).plans
        values = Rivals(services.advisor, advice, {}, plan).values(Cores(8, 8, 16))
        tried[bool(here.gpus)] = [each for each in values if each[0] != "flash_attention"]
    assert tried[True] == [("repack_type", "f16"), ("batch_size", 1024), ("batch_size", 2048)]
    assert tried[False][:2] == [("threads", 4), ("threads", 16)]


class Tuned:
    def __init__(self, services, folder):
        self.advisor, self.model = services.advisor, services.library.at(folder)
        self.here = probe_hardware()
        self.before = self.plan()
        found = describe_machine(self.model, self.here, self.advisor.environment_of(self.before))
        tuning = Tuning("m", "2027-01-01", describe_plan(self.before), found, "", FOUND)
        self.advisor.tunings.save(self.model.path, tuning)

    def advice(self, options=None, **hardware):
        return self.advisor.advise(self.model, options or OWN, replace(self.here, **hardware))

    def plan(self, options=None, **hardware):
        return self.advice(options, **hardware).ranking.plans[0]

    def load(self, **hardware):
        advice = self.advice(**hardware)
        load = self.model, advice.wish, advice.ranking.plans[0], "e"
        return " ".join(self.advisor.kept.note_load(*load, is_stand_in=False))


@pytest.fixture
def tuned(services, folder):
    return Tuned(services, folder)


def values(plan):
    return {"threads": plan.threads, "batch_size": plan.settings["batch_size"]}


def test_it_is_part_of_the_plan_and_yields_to_the_user(tuned):
    assert (tuned.before.reasons[-1], values(plan := tuned.plan())) == (UNTUNED, FOUND)
    assert "threads 3 and batch_size 1024, as measured on this machine" in plan.reasons[-1]
    assert tuned.advice().source_of("threads", plan) == "measured on this machine"
    assert values(plan := tuned.plan(OWN | {"threads": 1})) == FOUND | {"threads": 1}
    assert "threads" not in plan.reasons[-1]
    tuned.advisor.forget(tuned.model.path)
    assert tuned.plan() == tuned.before


@pytest.mark.parametrize("other", [{"deterministic": True}, {"cache_type": "q8"}])
def test_it_leaves_other_plans_alone(tuned, other):
    assert values(tuned.plan(OWN | other)) == values(tuned.before)


def test_a_lock_or_a_receipt_holds_the_values_that_it_had(services, tuned):
    for plan in (tuned.before, tuned.plan()):
        making = describe_load(tuned.model, plan, None, tuned.here)
        assert values(tuned.plan(options_for(making, services.specs))) == values(plan)


def test_it_lapses_on_another_machine_with_one_notice_and_comes_back(tuned):
    other = {"cpu_features": ("other",)}
    assert tuned.load() == ""
    assert values(tuned.plan(**other)) == values(tuned.before)
    told = tuned.load(**other)
    assert LAPSED in told
    assert "batch_size was 1024" in told
    assert (tuned.load(**other), values(tuned.plan())) == ("", FOUND)


def test_settings_that_have_failed_give_way_to_the_usual_ones(tuned):
    tuned.advisor.verdicts.set(tuned.model, tuned.plan(), "broken")
    assert (values(plan := tuned.plan()), plan.reasons[-1]) == (values(tuned.before), NOT_USABLE)


def test_speculation_does_not_make_another_wish_or_flatter_a_table(tuned):
    assert tuned.advice(OWN | {"speculation": "off"}).wish == tuned.advice().wish
    measured = candidates(tuned.advisor, tuned.model, OWN, tuned.here)
    assert {tuned.plan(each.options).speculates for each in measured} == {False}

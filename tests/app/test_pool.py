"""Which models stay loaded, and who waits for whom. The planner is real, and memory is faked."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from loaders.errors import LoadstoneError
from modules.progress import Cancelled
from modules.serving import admission, manager, pool
from modules.serving.second_model import second_model
from tests.support.models import LLAMA_8B, LLAMA_70B, machine
from tests.support.pretend_pool import Site, model
from tests.support.product import wait_until

A, B, C, D, REMOTE, BROKEN = map(model, ["a", "b", "c", "d", "remote", "broken"])
SMALL = model("small", LLAMA_8B | {"num_hidden_layers": 2})
EMBEDDER = model("embedder", embeds=True)
ROOM_FOR = {1: 24, 2: 42, 3: 58}  # GiB


@pytest.fixture
def site(monkeypatch):
    """Makes one with room for that many models."""
    monkeypatch.setattr(pool, "measure_ram", lambda: (2**20, 2**20))
    monkeypatch.setattr(pool, "CALM_WATCH_SECONDS", 0.01)
    monkeypatch.setattr(pool, "WATCH_SECONDS", 0.01)
    made = []

    def make(room=None, hardware=None):
        made.append(Site(hardware or machine(ram_gib=ROOM_FOR[room])))
        return made[-1]

    yield make
    for each in made:
        each.manager.unload()
        assert (each.in_memory, each.manager.statuses) == ([], [])
        assert each.peak_ram <= each.hardware.ram_mib


@pytest.fixture
def later():
    threads = ThreadPoolExecutor(16)
    yield threads.submit
    threads.shutdown(wait=False)


def until(check):
    return wait_until(check, 30)


def test_models_stay_while_they_fit_and_then_the_least_recently_used_goes(site):
    here = site(2)
    for wanted in (A, B, A, C):
        assert here.ask(wanted).model is wanted
    assert (here.in_memory, here.loads) == (["a", "c"], ["a", "b", "c"])


def test_no_more_go_than_must(site):
    here = site(2)
    for wanted in (SMALL, A, B, C):
        here.ask(wanted)
    assert here.in_memory == ["b", "c", "small"]


def test_one_in_mid_reply_is_passed_over_though_it_was_asked_first(site):
    here = site(2)
    replying = here.begin_reply(A)
    here.ask(B)
    here.ask(C)
    assert (here.in_memory, replying.lost_replies) == (["a", "c"], 0)


def test_a_model_gets_the_plan_that_it_would_have_had_alone(site):
    alone = site(1).ask(B).plan
    needs = alone.placement.ram.total
    here = site(hardware=machine(ram_gib=2 * needs / 1024))
    here.ask(A)
    beside = here.advise(B, {}, machine(ram_gib=needs / 1024)).ranking.plans[0]
    assert beside.fits
    assert beside.summary != alone.summary
    assert (here.ask(B).plan.summary, here.in_memory) == (alone.summary, ["b"])


def test_one_that_made_do_with_less_is_loaded_again_alone(site):
    here = site(2)
    here.greedy.add("b")
    context = here.ask(A).plan.ctx_size
    assert (here.ask(B).plan.ctx_size, here.in_memory) == (context, ["b"])


def test_a_gpus_twin_will_do_but_not_another_gpu_or_the_cpu(site):
    for second, staying in (("RTX 3090", ["a", "b"]), ("Tesla P40", ["b"])):
        here = site(hardware=machine("RTX 3090", second))
        assert here.ask(A).plan.summary == here.ask(B).plan.summary
        assert here.in_memory == staying


def test_the_own_model_is_kept_for_the_page_and_comes_back_the_same_way(site):
    here = site(1)
    here.manager.on_loaded = (remembered := []).append
    own = here.manager.load(A, {"ctx_size": 300})
    here.ask(B)
    assert (here.manager.status.state, here.manager.own, here.in_memory) == ("idle", own, ["b"])
    assert (here.ask().plan.ctx_size, here.in_memory, remembered) == (300, ["a"], [own])


def test_with_no_own_model_the_chat_model_used_last_answers(site):
    here = site(3)
    here.ask(EMBEDDER)
    with pytest.raises(LoadstoneError, match="No model is loaded"):
        here.ask()
    with pytest.raises(LoadstoneError, match="cannot chat"):
        here.manager.load(EMBEDDER, {})
    for wanted in (A, B, A, EMBEDDER):
        here.ask(wanted)
    assert here.ask().model is here.manager.status.model is A
    with second_model(here.manager, B, lambda: False):
        pass
    assert here.ask().model is A


def test_loading_replaces_only_the_own_model_whose_replies_may_finish(site):
    here = site(3)
    here.manager.load(A, {})
    here.ask(B)
    replying = here.begin_reply()
    here.manager.load(C, {})
    assert [each.model.name for each in here.manager.statuses] == ["c", "a", "b"]
    replying.replies.clear()
    until(lambda: here.in_memory == ["b", "c"])
    assert (here.ask().model, replying.lost_replies) == (C, 0)


def test_options_given_for_a_model_hold_until_it_is_released(site):
    here = site(1)
    here.manager.load_beside(A, {"ctx_size": 300})
    here.ask(B)
    assert here.ask(A).plan.ctx_size == 300
    here.manager.release(A.path)
    assert here.ask(A).plan.ctx_size == 8192


def test_a_load_is_shared_and_holds_up_neither_loaded_nor_remote_models(site, later):
    here = site(2)
    here.ask(A)
    here.stalled.add("b")
    waiting = [later(here.ask, B) for _ in range(8)]
    until(lambda: "b" in here.loads)
    assert [later(here.ask, each).result(30).model for each in (A, None, REMOTE)] == [A, A, REMOTE]
    here.stalled.clear()
    assert len({each.result(30).backend for each in waiting}) == 1
    here.ask(C)
    assert (here.loads, "remote" in here.in_memory) == (["a", "b", "remote", "c"], True)


def test_a_wait_for_room_is_not_starved_by_new_requests(site, later):
    here = site(1)
    replying, waiting = here.begin_reply(A), later(here.ask, B)
    until(lambda: here.wait_is_shown("Waiting for a to finish"))
    is_held_up = threading.Event()
    newer = later(here.ask, A, is_held_up.set)
    assert is_held_up.wait(30)
    replying.replies.clear()
    assert (waiting.result(30).model, newer.result(30).model) == (B, A)
    assert (here.loads, replying.lost_replies) == (["a", "b", "a"], 0)


def test_a_wait_for_room_that_is_abandoned_evicts_nothing(site):
    here = site(2)
    here.ask(A)
    replying = here.begin_reply(B)
    with pytest.raises(Cancelled):
        here.ask(
            model("big", LLAMA_8B | {"num_hidden_layers": 64}), lambda: here.wait_is_shown("b")
        )
    assert (here.ask(B).backend, here.ask(A).model, here.loads) == (replying, A, ["a", "b"])


def test_a_load_that_has_begun_outlives_its_client(site):
    here = site(1)
    here.stalled.add("a")
    with pytest.raises(Cancelled):
        here.ask(A, lambda: here.loads)
    here.stalled.clear()
    assert (here.ask(A).model, here.loads) == (A, ["a"])


def test_one_that_can_never_fit_evicts_nothing_and_a_failure_costs_only_a_reload(site):
    here = site(1)
    here.manager.load(A, {})
    for attempt in (here.ask, lambda huge: here.manager.load(huge, {})):
        with pytest.raises(LoadstoneError, match="MiB of RAM"):
            attempt(model("huge", LLAMA_70B))
    assert (here.in_memory, here.manager.status.state) == (["a"], "ready")
    with pytest.raises(LoadstoneError, match="damaged"):
        here.ask(BROKEN)
    assert (here.ask().model, here.in_memory) == (A, ["a"])


def test_a_crash_leaves_the_others_alone(site):
    here = site(2)
    own = here.manager.load(A, {})
    here.ask(B).backend.crash()
    assert [each.loaded for each in here.manager.statuses] == [own]
    assert (here.ask(B).backend.is_open, here.ask(), here.loads) == (True, own, ["a", "b", "b"])


def test_the_idle_timeout_spares_a_reply_and_the_model_comes_back(site):
    here = site(2)
    here.manager.load(A, {"ctx_size": 300})
    here.begin_reply(B)
    here.ask(REMOTE)
    here.manager.idle_seconds = 0
    until(lambda: here.in_memory == ["b", "remote"])
    assert (here.manager.status.state, here.ask().plan.ctx_size) == ("idle", 300)


def test_busy_models_share_the_cores(site):
    here = site(3)
    first = here.begin_reply(A)
    here.begin_reply(REMOTE)
    assert first.threads == 8
    second = here.begin_reply(B)
    assert (first.threads, second.threads, second.plan.threads) == (4, 4, 8)
    first.replies.clear()
    until(lambda: second.threads == 8)


def test_what_other_programs_leave_is_shared_and_then_taken_back(site, monkeypatch):
    here = site(3)
    crowding = here.manager._pool.crowding
    monkeypatch.setattr(crowding, "watch", lambda *_: None)
    first, crowding.cores_left = here.begin_reply(A), 6
    until(lambda: first.threads == 6)
    second = here.begin_reply(B)
    assert (first.threads, second.threads) == (3, 3)
    crowding.cores_left = None
    until(lambda: (first.threads, second.threads) == (4, 4))


def test_private_models_that_take_turns_each_have_all_the_cores(site):
    manager = site(3).manager
    with manager.private(A, {}) as first, manager.private(A, {}) as second:
        manager._pool.share_cores()
        assert (first.backend.threads, second.backend.threads) == (8, 8)


def test_a_private_model_is_fresh_and_makes_room_and_others_wait_for_it(site, later):
    here = site(1)
    own = here.manager.load(A, {})
    with here.manager.private(A, {"ctx_size": 300}) as loaded:
        assert (loaded.plan.ctx_size, here.manager.own, own.backend.is_open) == (300, own, False)
        waiting = later(here.ask)
        until(lambda: here.wait_is_shown("the memory of a"))
        with here.manager.private(SMALL, {}):
            assert here.in_memory == ["a", "small"]
        with pytest.raises(LoadstoneError, match="beside a"), here.manager.private(B, {}):
            pass
    assert (waiting.result(30).plan.ctx_size, loaded.backend.is_open) == (8192, False)


@pytest.mark.parametrize("seed", range(3))
def test_under_stress_no_reply_is_lost_and_no_plan_is_lessened(site, later, monkeypatch, seed):
    for module in (admission, manager):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.001)
    here, usual = site(2), site(1).ask(A).plan.summary
    here.manager.load(A, {})

    def client(dice):
        for _ in range(25):
            wanted, luck = dice.choice([A, B, C, D, SMALL, REMOTE, None]), dice.random()
            if luck < 0.1:
                with suppress(Cancelled):  # by a later one
                    here.manager.load(dice.choice([A, B]), {})
            elif luck < 0.2:
                with here.manager.private(C, {}) as loaded:
                    time.sleep(0.002)
                    assert loaded.backend.is_open
            elif luck < 0.3:
                with suppress(Cancelled):
                    here.ask(wanted, iter([False, False, True]).__next__)
            else:
                backend = here.begin_reply(wanted)
                assert backend.name == wanted.name if wanted else backend.name in "ab"
                assert backend.is_open
                assert wanted is REMOTE or backend.plan.summary == usual
                time.sleep(0.002)
                backend.replies.pop()

    for each in [later(client, random.Random(f"{seed} {number}")) for number in range(8)]:
        each.result(120)
    assert len(here.loads) > 20
    assert not any(each.lost_replies for each in here.backends)

"""How many cores the workers are held to, on a machine and a clock that are only figures."""

import os

import pytest

from modules.serving.crowding import RETRY_SECONDS, Crowding, Usage, measure_usage

TICK = 0.1


class Machine:
    def __init__(self, cpus):
        self.cpus, self.pid = cpus, 1
        self.now = self.busy = self.own = self.app = 0.0
        self.crowding = Crowding(self.usage, lambda: self.now)

    def usage(self, pids):
        return Usage(self.cpus, self.busy, dict.fromkeys(pids, self.own), self.app)

    def run(self, seconds, others, *, wanted=None, they_yield=False, app=0):
        """`others` want that many cores, `app` among them. Returns its threads at each tick."""
        had, wanted = [], self.cpus if wanted is None else wanted
        for _ in range(round(seconds / TICK)):
            had.append(threads := self.crowding.cores_left or self.cpus)
            own = min(wanted, threads, self.cpus if they_yield else self.cpus - others)
            self.app += app * TICK
            self.own += own * TICK
            self.busy += min(self.cpus, own + others) * TICK
            self.now += TICK
            self.crowding.watch([self.pid], wanted)
        return had


@pytest.mark.parametrize(("cpus", "others", "left"), [(2, 1, 1), (2, 1.9, 1), (8, 2.7, 5)])
def test_it_gives_up_taken_cores_within_half_a_second_and_takes_them_back(cpus, others, left):
    machine = Machine(cpus)
    assert set(machine.run(10, others)[5:]) == {left}
    assert set(machine.run(10, 0.1)[7:]) == {cpus}


def test_an_app_and_a_browser_cost_no_thread():
    assert set(Machine(2).run(10, 0.75, app=0.3)) == {2}


def test_a_burst_is_recovered_from_while_they_go_on():
    machine = Machine(2)
    assert machine.run(1, 1, app=1)[-1] == 1
    assert machine.run(1, 0.55, app=0.25)[-1] == 2


def test_a_load_near_the_threshold_does_not_make_it_flap():
    machine = Machine(2)
    machine.run(1, 0.6)
    assert {n for others in (0.4, 0.6) * 3 for n in machine.run(1, others)} == {1}


def test_the_next_reply_starts_with_what_is_left_now():
    machine = Machine(2)
    machine.run(1, 1)
    assert machine.run(5, 1, wanted=0)[-1] == 1
    assert machine.run(1, 0, wanted=0)[-1] == 2


def test_a_program_that_only_fills_idle_cores_costs_no_thread():
    machine = Machine(4)
    for seconds in (0.2, 0.5, 1.3, 0.4):
        assert set(machine.run(seconds, 4, wanted=0)) == {4}
        assert set(machine.run(seconds, 4, wanted=1, they_yield=True)) == {4}
        assert set(machine.run(seconds, 4, they_yield=True)) == {4}


def test_cores_are_won_back_from_such_a_program_in_the_end():
    machine = Machine(2)
    machine.run(1, 1)
    had = machine.run(RETRY_SECONDS + 5, 2, they_yield=True)
    assert (had[0], set(had[-40:])) == (1, {2})


def test_a_new_worker_is_not_taken_for_another_program():
    machine = Machine(2)
    machine.run(5, 0)
    machine.pid, machine.own = 2, 0
    assert set(machine.run(2, 0)) == {2}


def test_the_real_counters_are_read_and_a_worker_that_has_gone_is_left_out():
    usage = measure_usage([os.getpid(), 2**22 + 1])
    assert list(usage.own_seconds) == [os.getpid()]
    assert usage.own_seconds[os.getpid()] > 0 < usage.busy_seconds
    assert 1 <= usage.cpus <= os.cpu_count()

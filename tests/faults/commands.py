"""Kills a command midway, and holds what follows against a run of it that was left alone."""

import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

from tests.faults import tripwire
from tests.faults.wreckage import check_databases, kill_outright, worker_of
from tests.support.product import OFFLINE

TRIES_PER_KILL = 10
LONGEST_SECONDS = 600


class Command:
    """A subclass says what to run. Each trial has a folder of its own, with `data` in it."""

    arguments = ()
    window = ""  # a pattern for the steps that belong to the operation

    def prepare(self, folder):
        """Returns the variables that it needs."""
        return {}

    def made(self, folder):
        """All that the app would take for whole, by name."""
        raise NotImplementedError

    def is_midway(self, folder, whole):
        return self.made(folder) != whole

    def aim(self, steps, draw):
        """The step to hold it at, if any, and a test of whether its moment has come."""
        inside = [n for n, (_, step) in enumerate(steps) if re.search(self.window, step)]
        if draw.random() < 0.5:  # most steps are quick, and a clock would never land among them
            number = draw.choice(inside) + 1
            return number, lambda run: len(run.steps) >= number
        moment = draw.uniform(steps[inside[0]][0], steps[inside[-1] + 1][0])
        last = max(n for n, (began, _) in enumerate(steps) if began <= moment)
        delay = moment - steps[last][0]
        return 0, lambda run: any(time.monotonic() > at + delay for at, _ in run.steps[last:][:1])


class Run:
    def __init__(self, command, folder, variables, hold=0):
        self.folder = folder
        (folder / tripwire.STEPS).write_bytes(b"")
        words = tripwire.__file__, folder, hold, *command.arguments, "--data-dir", folder / "data"
        with (folder / "output.txt").open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, words)],
                stdout=output,
                stderr=output,
                env=os.environ | OFFLINE | variables,
            )

    @property
    def steps(self):
        lines = (self.folder / tripwire.STEPS).read_text("ascii").split("\n")[:-1]
        return [(float(at), step) for at, _, step in (line.partition(" ") for line in lines)]

    @property
    def output(self):
        return (self.folder / "output.txt").read_text("utf-8")

    def reaches(self, is_due):
        deadline = time.monotonic() + LONGEST_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(FileNotFoundError):
                if is_due(self):
                    return True
            time.sleep(0.003)
        return False

    def succeed(self):
        assert self.process.wait(LONGEST_SECONDS) == 0, self.output

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


def kill_during(command, kills, seed, scratch, victim="app"):
    """Goes on until that many have landed midway. One that misses is checked all the same."""
    (folder := scratch / "left alone").mkdir()
    with Run(command, folder, command.prepare(folder)) as run:
        run.succeed()
    steps, whole, tally = run.steps, command.made(folder), Counter(landed=0, missed=0)
    assert whole
    for trial in range(kills * TRIES_PER_KILL):
        (folder := scratch / f"trial {trial}").mkdir()
        variables = command.prepare(folder)
        hold, is_due = command.aim(steps, random.Random(f"{seed} {trial}"))
        with Run(command, folder, variables, hold) as run:
            has_landed = run.reaches(is_due) and _kill(command, run, victim, whole, tally)
        print(f"Trial {trial} got as far as", run.steps[-1:])
        check_databases(folder / "data")
        assert _differing(command.made(folder), whole) == [], "taken for whole"
        with Run(command, folder, variables) as again:
            again.succeed()
        check_databases(folder / "data")
        made = command.made(folder)
        assert (_differing(made, whole), _differing(whole, made)) == ([], []), again.output
        shutil.rmtree(folder)
        tally["landed" if has_landed else "missed"] += 1
        if tally["landed"] == kills:
            break
    return tally


def _kill(command, run, victim, whole, tally):
    if victim == "app":
        tally["processes that ended with it"] += kill_outright(run.process)
        return command.is_midway(run.folder, whole)
    (worker := worker_of(run.process)).suspend()
    is_midway = command.is_midway(run.folder, whole)
    worker.kill()
    run.process.wait(LONGEST_SECONDS)
    assert "Traceback" not in run.output
    return is_midway


def _differing(some, others):
    return [name for name, value in some.items() if others.get(name) != value]

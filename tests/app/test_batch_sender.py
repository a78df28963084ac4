"""Whose fault a failure is, and how many rows are in flight."""

from concurrent.futures import Future
from contextlib import closing

import pytest

from loaders.errors import LoadstoneError
from modules.evaluation.batch import sender
from modules.evaluation.batch.rows import Row
from modules.evaluation.batch.window import Started, Window

DOWN = LoadstoneError("It is down.", "server_unreachable")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(sender, "PAUSES", (0, 0, 0))


def send(records, answer, try_model=lambda: None, rows=None, together=1):
    flying = []

    def start(row):
        flying.append(ended := Future())
        if len(flying) == together:  # none ends until that many are in flight
            for each in flying:
                each.set_result(None)
            flying.clear()
        return Started(ended, lambda: row.record(text=answer(row.number)), lambda: None)

    with closing(Window(start, 8)) as window:
        rows = rows or (Row(number, number, []) for number in range(200))
        sender.Sender(window, try_model, records.append, print).send(rows)
    return sorted(record["id"] for record in records if "text" in record)


def test_the_window_is_full_and_no_fuller():
    records = []

    def rows():
        for number in range(200):
            assert number - len(records) < 8
            yield Row(number, number, [])

    assert send(records, str, rows=rows(), together=8) == [*range(200)]


class Outage:
    """It begins at row 50, and outlasts that many trial questions."""

    def __init__(self, trials):
        self.trials, self.has_begun = trials, False

    def answer(self, number):
        self.has_begun |= number >= 50
        if self.has_begun and self.trials >= 0:
            raise DOWN

    def try_model(self):
        self.trials -= 1
        self.answer(0)


def test_a_server_that_comes_back_costs_no_row():
    outage = Outage(2)
    assert send([], outage.answer, outage.try_model) == [*range(200)]


def test_a_server_that_stays_down_stops_the_job_and_fails_no_row():
    outage, records = Outage(99), []
    with pytest.raises(LoadstoneError, match="It is down"):
        send(records, outage.answer, outage.try_model)
    assert 40 < len(records) <= 50
    assert all("text" in record for record in records)


def test_a_model_that_fails_on_every_row_fails_only_three():
    outage, records = Outage(99), []
    with pytest.raises(LoadstoneError, match="3 rows in succession"):
        send(records, outage.answer)
    assert sum("error" in record for record in records) == 3

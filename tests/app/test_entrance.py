"""Which environment a script is handed over to."""

import sys

import pytest

from modules.environments import bootstrap, entrance
from modules.environments.environment import Environment, Record


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Tells whether there was a hand-over, and whether set-up came into it."""
    monkeypatch.setenv("LOADSTONE_CACHE", str(tmp_path))
    monkeypatch.setattr(entrance, "ROOT", tmp_path)
    (tmp_path / "requirements").mkdir()

    def start(pins):
        folder, set_up, commands = tmp_path / "environments" / f"app-{pins}", [], []

        def install(name):
            set_up.append(name)
            entrance.python_in(folder).parent.mkdir(parents=True, exist_ok=True)
            entrance.python_in(folder).touch()
            Environment(folder).finish(Record("default", 0))
            return Environment(folder)

        monkeypatch.setattr(bootstrap, "set_up", install)
        monkeypatch.setattr(entrance, "_hand_over", commands.append)
        (tmp_path / "requirements/app.txt").write_text(pins)
        entrance.enter("app", "server.py")
        assert all(command[0] == str(entrance.python_in(folder)) for command in commands)
        return bool(commands), bool(set_up)

    return start


def test_set_up_comes_into_it_only_for_new_pins(start):
    assert [start(pins)[1] for pins in "aabab"] == [True, False, True, False, False]


@pytest.mark.parametrize("lost", ["installed.json", entrance.NOTE, "*/python*"])
def test_a_damaged_environment_goes_to_set_up(start, tmp_path, lost):
    start("a")
    next((tmp_path / "environments/app-a").glob(lost)).unlink()
    assert start("a") == (True, True)


def test_another_python_gets_an_environment_of_its_own(start, monkeypatch):
    start("a")
    monkeypatch.setattr(sys, "base_prefix", "/another")
    assert start("a") == (True, True)


def test_nothing_is_handed_over_from_inside(start, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "environments/app-a"))
    assert [start("a"), start("a")] == [(False, True), (False, False)]

"""Install, upgrade, rollback and remove, with real virtual environments and real pip."""

import sys
from pathlib import Path

import psutil
import pytest

from loaders.errors import LoadstoneError
from loaders.registry import Build, Compile, Extra, Torch
from modules.environments.installs import Installs
from modules.locks import share
from tests.support.processes import is_alive
from tests.support.product import wait_until
from tests.support.wheels import version_in, write_wheel


def quietly(_):
    pass


def upgrade(shelf, report=quietly):
    shelf.offer_upgrade(report)
    shelf.switch()


def folders(shelf):
    return sorted(path.name for path in shelf._folder.iterdir() if path.is_dir())


def test_an_upgrade_is_built_beside_the_old_and_rolled_back_offline(pinned, tmp_path):
    pinned("sample==1").install(quietly)
    new = pinned("sample==2")
    assert (version_in(new.current), new.is_outdated, new.previous) == ("1", True, None)
    with pytest.raises(LoadstoneError, match="no earlier environment"):
        new.roll_back()

    meanwhile = set()
    new.offer_upgrade(lambda _: meanwhile.add(new.current.record.versions["sample"]))
    restarted = pinned("sample==2")
    assert (version_in(restarted.current), version_in(restarted.offered)) == ("1", "2")
    new.stay()
    new.switch()
    assert (version_in(new.current), new.offered, new.is_outdated) == ("1", None, True)
    upgrade(new)
    assert (meanwhile, version_in(new.current), new.is_outdated) == ({"1"}, "2", False)
    assert version_in(pinned("sample==1").current) == "1"  # an older commit finds its own

    for version in ("1", "2"):
        (tmp_path / f"sample-{version}-py3-none-any.whl").unlink()
    new.roll_back()
    assert version_in(pinned("sample==2").current) == "1"
    upgrade(new, lambda progress: pytest.fail(f"nothing is left to do: {progress}"))
    assert version_in(new.current) == "2"

    # A rollback outlasts the next version's pins, and the next rollback returns to it.
    new.roll_back()
    newer = pinned("sample==3")
    assert version_in(newer.current) == "1"
    upgrade(newer)
    newer.roll_back()
    assert version_in(newer.current) == "1"

    newer.remove(keep_current=True)
    assert (folders(newer), version_in(newer.current)) == ([newer.current.folder.name], "1")


def test_an_upgrade_that_fails_or_is_interrupted_changes_nothing(pinned, tmp_path):
    old = pinned("sample==1")
    old.install(quietly)
    before = old.current, folders(old)
    write_wheel(tmp_path, "sample", "4", "raise OSError('no such kernel')")
    for pin, cause in (("sample==9", "sample==9"), ("sample==4", "Checking .* no such kernel")):
        shelf = pinned(pin)
        with pytest.raises(LoadstoneError, match=f"{cause}.*the log is"):
            upgrade(shelf)
        assert (shelf.current, folders(shelf)) == before
    assert "no such kernel" in shelf.builder.log_tail(100)

    def interrupt(progress):
        if progress.stage.startswith("Checking"):
            raise KeyboardInterrupt

    shelf = pinned("sample==2")
    with pytest.raises(KeyboardInterrupt):
        upgrade(shelf, interrupt)
    assert shelf.current == before[0]
    # It resumes, and mends a package that was half written.
    partial = shelf.recipes[0].environment
    (partial.packages / "sample.py").unlink()
    (partial.packages / "sample-2.dist-info/INSTALLER").unlink()
    (partial.folder / "kept").touch()
    upgrade(shelf)
    assert version_in(shelf.current) == "2"
    assert (partial.folder / "kept").exists()


def test_a_build_that_cannot_be_made_gives_way_to_the_next(pinned, hub, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    builds = (
        Build("prebuilt", index=f"{hub.url}/o/wheels/tree"),
        Build("compiled", compile=Compile("sample", ())),
        Build("huge", size_mib=2**40),
        Build("plain"),
    )
    shelf = pinned("sample==1", builds=builds)
    unreachable, no_compiler, no_room = shelf.install(quietly)
    assert "cannot be reached" in unreachable
    assert "no C++ compiler. Install" in no_compiler
    assert "huge build needs about" in no_room
    assert shelf.current.record.build == "plain"


def test_loaders_share_a_torch_until_the_last_is_removed(pinned, tmp_path):
    write_wheel(tmp_path, "torch", "2.9.0")
    write_wheel(tmp_path, "torch", "2.13.0")
    torch, better = Torch("cpu", 900), Torch("better", 5000)

    def loader(name, *torches):
        builds = [Build(each.flavour, 10, torch=each) for each in torches]
        return pinned("sample==1", "torch==2.13.0", name=name, builds=builds, installs_itself=True)

    first, second = loader("first", torch), loader("second", better, torch)
    assert (first.size, second.size) == (910 * 2**20, 5010 * 2**20)
    first.install(quietly)
    assert second.size == 10 * 2**20
    second.install(quietly)
    assert first.current.record.torch == second.current.record.torch
    assert not (second.current.packages / "torch.py").exists()

    release = share(first.current.lock)
    with pytest.raises(LoadstoneError, match="A model runs on first"):
        first.remove()
    release()
    first.remove()
    assert (first.current, first.is_due) == (None, False)
    assert version_in(second.current, "torch") == "2.13.0"
    second.remove()
    assert folders(second) == []

    # A flavour that has ended holds torch at its last release, and never moves it forward.
    held, free = (loader("third", Torch("old", 1, newest=last)) for last in ("2.9.0", "2.14.1"))
    assert held.recipes[0].torch.pins == ("torch==2.9.0",)
    assert free.recipes[0].torch.pins == ("torch==2.13.0",)


def test_extra_packages_may_be_missing_and_an_upgrade_adds_them(pinned, tmp_path):
    shelf = pinned("sample==1", "kernels==1", extra=Extra(("kernels",), "It needs a compiler."))
    shelf.install(quietly)
    without = shelf.current
    assert "It needs a compiler." in without.record.lacks
    write_wheel(tmp_path, "kernels", "1")
    upgrade(shelf)
    assert (version_in(shelf.current, "kernels"), shelf.may_improve) == ("1", False)
    assert (shelf.previous, shelf.is_outdated) == (without, False)
    newer = pinned("sample==1", "kernels==2", extra=shelf.engine.extra)
    with pytest.raises(LoadstoneError, match="It needs a compiler"):
        upgrade(newer)
    assert newer.current == shelf.current


def test_an_upgrade_leaves_a_fallback_and_never_returns_to_one(pinned, hub, monkeypatch):
    reachable = set()

    def check(index):
        if index not in reachable:
            raise LoadstoneError("It cannot be reached.", "install_failed")

    monkeypatch.setattr("modules.environments.recipe.check_reachable", check)
    builds = (Build("gpu", 700, index=hub.url), Build("cpu", 10, is_fallback=True))
    shelf = pinned("sample==1", builds=builds)
    shelf.install(quietly)
    assert (shelf.current.record.build, shelf.may_improve, shelf.size) == ("cpu", True, 700 * 2**20)
    reachable.add(hub.url)
    upgrade(shelf)
    assert (shelf.current.record.build, shelf.may_improve, shelf.size) == ("gpu", False, 0)
    reachable.clear()
    with pytest.raises(LoadstoneError, match="cannot be reached"):
        upgrade(pinned("sample==2", builds=builds))


def test_a_failure_leaves_no_torch_and_fetches_no_second_one(pinned, tmp_path):
    write_wheel(tmp_path, "torch", "2.13.0")
    builds = [Build(name, torch=Torch(name, 1), is_fallback=name == "b") for name in "ab"]
    shelf, stages = pinned("sample==9", "torch==2.13.0", builds=builds), set()
    with pytest.raises(LoadstoneError, match="sample==9"):
        shelf.install(lambda progress: stages.add(progress.stage))
    assert [stage for stage in stages if "up torch" in stage] == [
        "Setting up torch (a, about 1 MiB)"
    ]
    assert folders(shelf) == []


def test_a_users_own_installation_is_checked_used_and_never_changed(pinned, tmp_path):
    shelf, theirs = pinned(builds=None), tmp_path / "their copy"
    theirs.mkdir()
    assert "--folder FOLDER --python PYTHON" in shelf.obstacle
    with pytest.raises(LoadstoneError, match="No module named 'sample'"):
        shelf.adopt(theirs, Path(sys.executable), quietly)
    assert shelf.current is None
    (theirs / "sample.py").write_text("VERSION = 'theirs'")
    shelf.adopt(theirs, Path(sys.executable), quietly)
    assert version_in(shelf.current) == "theirs"
    shelf.remove()
    assert (shelf.current, list(theirs.iterdir())) == (None, [theirs / "sample.py"])


def test_cancelling_a_silent_install_ends_all_that_it_started(pinned, tmp_path):
    started = tmp_path / "started.txt"
    sleeper = f"import os,time; open({str(started)!r}, 'w').write(str(os.getpid()));time.sleep(99)"
    stuck = f"import subprocess; subprocess.run([sys.executable, '-c', {sleeper!r}])"
    shelf = pinned("sample==1", smoke_test=stuck)
    installs = Installs({"sample": shelf})
    install = installs.start("sample")
    child = psutil.Process(int(wait_until(lambda: started.exists() and started.read_text())))
    assert installs.start("sample") is install
    with pytest.raises(LoadstoneError, match="being worked on"):
        shelf.remove()
    installs.cancel("sample")
    assert install.ended.wait(60)
    wait_until(lambda: not is_alive(child))
    assert (install.problem, shelf.current) == ("", None)

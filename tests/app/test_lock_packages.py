"""A lock's packages, with real virtual environments and real pip."""

import pytest

from loaders.registry import Build, Torch
from modules.pinning import packages
from tests.support.wheels import version_in, write_wheel


def quietly(_):
    pass


def test_locked_pins_are_installed_beside_and_never_become_current(pinned):
    locked, shelf = {"build": "plain", "packages": {"sample": "1"}}, pinned("sample==2")
    assert (packages.installed_with(locked, shelf), packages.obstacles(locked, shelf)) == (None, [])
    old = packages.install(locked, shelf, quietly)
    assert (version_in(old), shelf.current) == ("1", None)
    assert packages.describe_packages(shelf, old) == locked

    newer = {"build": "plain", "packages": {"sample": "2"}}
    assert packages.package_differences(newer, shelf, old) == [
        'loader.packages.sample was "2", and is now "1".'
    ]


@pytest.mark.long
def test_a_user_who_has_not_upgraded_stays_though_the_lock_has_the_new_pins(pinned):
    (shelf := pinned("sample==1")).install(quietly)
    old = shelf.current
    newer = {"build": "plain", "packages": {"sample": "2"}}
    upgraded = pinned("sample==2", "colours==1 ; python_version < '3'")
    new = packages.install(newer, upgraded, quietly)
    assert (new, upgraded.current) == (upgraded.recipes[0].environment, old)
    assert packages.installed_with(newer, upgraded) == new


@pytest.mark.long
def test_torch_gets_its_locked_version_and_what_it_brought_is_only_checked(pinned, tmp_path):
    write_wheel(tmp_path, "torch", "2.9.0+cpu")
    build = Build("torch default", torch=Torch("default", 1))
    shelf = pinned("sample==1", "torch==2.13.0", builds=[build])
    locked = {"build": build.name, "packages": {"sample": "1"}}
    assert packages.obstacles(locked, shelf) == ["It gives no version for torch."]

    locked["packages"]["torch"] = "2.9.0+cpu"
    environment = packages.install(locked | {"with_torch": {"absent": "1"}}, shelf, quietly)
    assert version_in(environment, "torch") == "2.9.0+cpu"
    (
        next(environment.folder.parent.glob("torch-*/**/site-packages")) / "gpu_lib-4.dist-info"
    ).mkdir()
    assert packages.describe_packages(shelf, environment) == locked | {
        "with_torch": {"gpu-lib": "4"}
    }
    assert packages.installed_with(locked, shelf) is None

"""The environments that the tests run on hold what the pins say."""

import importlib.metadata
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import server
from loaders.registry import find_loaders
from modules.environments.bootstrap import own_recipe
from modules.environments.environment import Environment
from modules.paths import ROOT
from requirements.update import GPU_RUNTIME
from tests.support.engines import environment_of, shelf_of

MANAGED = [spec.id for spec in find_loaders() if spec.engine and shelf_of(spec.id).recipes]


def pins_of(name):
    lines = (ROOT / f"requirements/{name}.txt").read_text().splitlines()
    wanted = [Requirement(line) for line in lines if not line.startswith("#")]
    applying = (pin for pin in wanted if not pin.marker or pin.marker.evaluate())
    return {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in applying}


@pytest.mark.parametrize("name", ["app", "dev", *MANAGED])
def test_an_environment_holds_exactly_its_pins(name):
    environment = environment_of(name) if name in MANAGED else own_recipe(name).environment
    installed = versions_in(environment)
    pins = pins_of(name)
    if torch := environment.record.torch:
        lent = versions_in(Environment(environment.folder.with_name(torch)))
        assert "torch" not in installed
        installed = {package: lent[package] for package in pins if package in lent} | installed
    for seeded in {"pip", "setuptools"} - set(pins):
        installed.pop(seeded, None)
    assert installed == {name: pin for name, pin in pins.items() if not GPU_RUNTIME.match(name)}


def versions_in(environment):
    return {
        canonicalize_name(each.name): each.version.partition("+")[0]
        for each in importlib.metadata.distributions(path=[str(environment.packages)])
        if not GPU_RUNTIME.match(each.name)
    }


@pytest.mark.parametrize("name", MANAGED)
def test_the_stated_size_is_near_the_real_one(name):
    environment = environment_of(name)
    (build,) = (r.build for r in shelf_of(name).recipes if r.environment == environment)
    size = sum(path.lstat().st_size for path in environment.folder.rglob("*")) / 2**20
    assert 0.7 < build.size_mib / size < 1.4


def test_the_packages_dependencies_agree_with_the_pins():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = pins_of("app")
    for wanted in map(Requirement, project["dependencies"]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier


@pytest.mark.parametrize("minor", [10, 11, 15, 16])
def test_a_clone_and_the_package_take_the_same_pythons(minor, monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        patch.setattr(sys, "version_info", (3, minor, 1))
        if f"3.{minor}.1" in SpecifierSet(project["requires-python"]):
            server.prepare()
        else:
            with pytest.raises(SystemExit, match=f"Python 3.11 to 3.15, and this is 3.{minor}"):
                server.prepare()


def test_a_python_too_new_for_torch_loses_only_the_loaders_on_torch(monkeypatch):
    monkeypatch.setattr("modules.environments.recipe.NEWEST_PYTHON_FOR_TORCH", (3, 10))
    assert "Start Loadstone with Python 3.10 or earlier" in shelf_of("hqq").obstacle
    assert shelf_of("llama.cpp").obstacle is None


def test_set_up_needs_nothing_but_the_standard_library():
    code = "import modules.environments.bootstrap, modules.environments.shelf"
    subprocess.run([sys.executable, "-S", "-c", code], check=True, cwd=ROOT)

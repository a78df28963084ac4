"""Real virtual environments and real pip, on small packages made here."""

import base64
import hashlib
import importlib.metadata
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from loaders.errors import LoadstoneError
from loaders.registry import Build, Compile, find_loaders
from modules.environments.environment import Environment
from modules.environments.loaders import LoaderEnvironments
from modules.paths import ROOT, cache_folder
from modules.planning.probe import probe_hardware
from requirements.update import GPU_RUNTIME


def write_wheel(folder, version):
    info = f"sample-{version}.dist-info"
    files = {
        "sample.py": f"print({version!r})",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: sample\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(folder / f"sample-{version}-py3-none-any.whl", "w") as wheel:
        record = f"{info}/RECORD,,\n"
        for name, text in files.items():
            wheel.writestr(name, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
            record += f"{name},sha256={digest.decode()},{len(text)}\n"
        wheel.writestr(f"{info}/RECORD", record)


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    write_wheel(tmp_path, "1.0")
    write_wheel(tmp_path, "2.0")

    def environment(version, *options):
        (tmp_path / "sample.txt").write_text(f"# a comment\nsample=={version}\n")
        return Environment(tmp_path / "sample.txt", tmp_path / "cache", *options)

    return environment


def version_in(environment):
    return subprocess.check_output([environment.python, "-c", "import sample"], text=True).strip()


def quietly(_):
    pass


def test_older_pins_find_their_own_environment_and_install_nothing(pinned):
    for version in ("1.0", "2.0"):
        pinned(version).install(quietly)
        assert version_in(pinned(version)) == version
    reports = []
    pinned("1.0").install(reports.append)
    assert (version_in(pinned("1.0")), reports) == ("1.0", [])


def test_an_interrupted_install_resumes_and_mends_a_half_written_package(pinned):
    environment = pinned("1.0")

    def interrupt(progress):
        if progress.stage.startswith("Checking"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        environment.install(interrupt)
    assert environment.build is None
    next(environment.folder.rglob("sample.py")).unlink()
    next(environment.folder.rglob("sample-1.0.dist-info/INSTALLER")).unlink()
    (environment.folder / "kept").touch()
    environment.install(quietly)
    assert version_in(environment) == "1.0"
    assert (environment.folder / "kept").exists()


def test_a_failed_install_names_the_cause_and_does_not_count(pinned):
    environment = pinned("3.0")
    with pytest.raises(LoadstoneError, match=r"sample==3\.0.*the log is"):
        environment.install(quietly)
    assert environment.build is None


def test_a_build_that_cannot_be_made_gives_way_to_the_next(pinned, hub, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    absent = Build("prebuilt", index=f"{hub.url}/o/wheels/tree")
    environment = pinned(
        "1.0", [absent, Build("compiled", compile=Compile("sample", ())), Build("plain")]
    )
    unreachable, no_compiler = environment.install(quietly)
    assert "cannot be reached" in unreachable
    assert "no C++ compiler. Install" in no_compiler
    assert environment.build == "plain"


def pins_of(name):
    lines = (ROOT / f"requirements/{name}.txt").read_text().splitlines()
    wanted = [Requirement(line) for line in lines if not line.startswith("#")]
    applying = (pin for pin in wanted if not pin.marker or pin.marker.evaluate())
    return {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in applying}


@pytest.mark.parametrize(
    "name", ["app", "dev", *(spec.id for spec in find_loaders() if spec.engine)]
)
def test_an_environment_holds_exactly_its_pins(name):
    loaders = LoaderEnvironments(find_loaders(), probe_hardware(), cache_folder()).by_loader
    environment = loaders.get(name) or Environment(
        ROOT / f"requirements/{name}.txt", cache_folder()
    )
    packages = [str(next(environment.folder.rglob("site-packages")))]
    installed = {
        canonicalize_name(each.name): each.version.partition("+")[0]
        for each in importlib.metadata.distributions(path=packages)
        if not GPU_RUNTIME.match(each.name)
    }
    pins = pins_of(name)
    for seeded in {"pip", "setuptools"} - set(pins):
        installed.pop(seeded, None)
    assert installed == pins


def test_the_packages_dependencies_agree_with_the_pins():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = pins_of("app")
    for wanted in map(Requirement, project["dependencies"]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier


def test_set_up_needs_nothing_but_the_standard_library():
    code = "import modules.environments.bootstrap, modules.environments.loaders"
    subprocess.run([sys.executable, "-S", "-c", code], check=True, cwd=ROOT)

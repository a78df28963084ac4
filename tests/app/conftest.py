import shutil

import pytest

from modules.environments.shelf import Shelf
from modules.services import Services
from tests.support.models import machine
from tests.support.wheels import sample_spec, write_wheel


@pytest.fixture
def services(tmp_path):
    services = Services(tmp_path / "data")
    yield services
    services.manager.unload()


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "tiny")


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    """The shelf that a Loadstone with these pins sees. The cache's path is an awkward one."""
    for name in ("PIP_CONSTRAINT", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    for version in ("1", "2", "3"):
        write_wheel(tmp_path, "sample", version)

    def shelf(*pins, hardware=None, **options):
        spec = sample_spec(**options)
        text = "\r\n".join(["# as PowerShell saves it", *pins])
        (tmp_path / f"{spec.id}.txt").write_text(text, encoding="utf-16", newline="")
        shelf = Shelf(spec, hardware or machine(), tmp_path / "café cache", tmp_path)
        assert shelf.recipes or not spec.engine.builds
        return shelf

    return shelf

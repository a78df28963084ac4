import shutil

import pytest

from modules.services import Services


@pytest.fixture
def services(tmp_path):
    services = Services(tmp_path / "data")
    yield services
    services.manager.unload()


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "tiny")

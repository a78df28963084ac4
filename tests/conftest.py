import os

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# One thread: two spinning on a busy machine are slower by a factor of twenty.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the real installs")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(scope="session")
def small_model():
    from tests.support.product import SMALL, real_model

    return real_model(SMALL)


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    from tests.support.tiny import tiny_model

    return tiny_model(tmp_path_factory.mktemp("models") / "tiny-llama", trained=True)


@pytest.fixture
def hub():
    from tests.support.hub import MockHub

    with MockHub() as server:
        yield server

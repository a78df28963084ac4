import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

FUZZ_MEMORY = 6 * 2**30  # so an input that takes memory without end fails, and spares the machine

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("quick")

# One thread: two spinning on a busy machine are slower by a factor of twenty.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the real installs")
    parser.addoption("--gpu", action="store_true", help="run only the tests that need a GPU")
    parser.addoption(
        "--fuzz", type=int, metavar="N", help="run only the parsers' tests, on N new inputs each"
    )


def pytest_configure(config):
    gc.disable()  # its sweeps of torch's and Gradio's objects would slow every test
    if examples := config.getoption("--fuzz"):
        settings.register_profile("fuzz", settings(), derandomize=False, max_examples=examples)
        settings.load_profile("fuzz")
        if sys.platform == "linux":
            import resource

            resource.setrlimit(resource.RLIMIT_DATA, (FUZZ_MEMORY, resource.RLIM_INFINITY))


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if config.getoption("--fuzz"):
            return bool(item.get_closest_marker("parser"))
        is_too_long = item.get_closest_marker("long") and not config.getoption("--long")
        return not is_too_long and bool(item.get_closest_marker("gpu")) == config.getoption("--gpu")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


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

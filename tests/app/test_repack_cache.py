import shutil

import pytest

from loaders.errors import LoadstoneError
from loaders.repack.convert import repack
from modules.locks import locked
from modules.storage.budget import GIB
from tests.support.models import machine


@pytest.fixture
def use(services, tiny_llama, tmp_path):
    """Repacks the model of that name, unless that is done."""

    def use(name, **options):
        if not (tmp_path / name).exists():
            shutil.copytree(tiny_llama, tmp_path / name)
        model = services.library.at(tmp_path / name)
        advice = services.advisor.advise(model, {"loader": "llama.cpp", **options}, machine())
        plan = advice.loadable()[0]
        return services.repacks.gguf_for(model, plan, lambda r, _: repack(r, print), print)

    return use


def kept(services):
    return [copy.model for copy in services.repacks.copies()]


def test_orphans_and_then_the_longest_unused_make_room(services, use, tmp_path):
    services.repacks.set_budget(3.5 * use("a").stat().st_size / GIB)
    for name in "bcad":
        use(name)
    assert kept(services) == ["d", "a", "c"]
    shutil.rmtree(tmp_path / "d")
    use("e")
    assert kept(services) == ["e", "a", "c"]
    services.repacks.set_budget(1.5 * use("c").stat().st_size / GIB)
    assert kept(services) == ["c"]


def test_a_repack_over_the_budget_is_not_planned(services, use, folder):
    services.repacks.set_budget(0)
    with pytest.raises(LoadstoneError, match="budget for repacks is 0 MiB"):
        use("a")
    advice = services.advisor.advise(services.library.at(folder), {}, machine())
    assert advice.loadable()[0].loader.id == "transformers"


def test_a_quantised_copy_is_never_taken_for_the_exact_one(services, use):
    exact, small = use("a"), use("a", quantise="4bit")
    assert small.stat().st_size < exact.stat().st_size / 2
    assert use("a") == exact
    assert [copy.kind for copy in services.repacks.copies()] == ["exact", "4bit"]


def test_clearing_takes_what_a_killed_repack_left_and_spares_a_running_one(services, use):
    killed, running = (use(name) for name in "ab")
    for path in (killed, running):
        path.rename(path.with_suffix(".partial"))
    use_lock = running.with_name(f"{running.name.partition('-')[0]}.lock")
    with locked(use_lock, pytest.fail):
        services.repacks.clear()
    assert list(services.repacks.folder.glob("*.partial")) == [running.with_suffix(".partial")]

"""Real worker processes, on tiny models."""

import psutil
import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Generate, Message
from loaders.sampling import Sampling
from modules.progress import Cancelled
from tests.support.engines import repacked
from tests.support.processes import workers
from tests.support.product import wait_until
from tests.support.tiny import edit_json

OPTIONS = {"threads": 1}


@pytest.fixture
def load(services):
    return lambda path, report=None: services.manager.load(
        services.library.at(path), OPTIONS, report
    )


def start(services, tokens=5, model=None):
    request = Generate((Message("user", "Hi"),), Sampling(temperature=0, max_tokens=tokens))
    with services.manager.using(model) as loaded:
        return loaded.backend.generate(request)


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Delta))


def test_a_folder_is_repacked_once_and_again_when_it_changes(services, load, folder):
    def stages():
        reports = []
        assert load(folder, reports.append).plan.loader.id == "llama.cpp"
        return {report.stage for report in reports}

    assert {"Repacking as GGUF", "Loading weights"} <= stages()
    assert "Repacking as GGUF" not in stages()
    edit_json(folder / "config.json", rms_norm_eps=1e-3)
    assert "Repacking as GGUF" in stages()
    assert len(list(services.data.glob("repacked/*.gguf"))) == len(workers()) == 1


def test_a_damaged_copy_is_made_again(services, load, folder):
    load(folder)
    services.manager.unload()
    (copy,) = services.data.glob("repacked/*.gguf")
    copy.write_bytes(copy.read_bytes()[:-5000])
    assert load(folder).plan.loader.id == "llama.cpp"


def test_a_refused_repack_goes_on_with_transformers_and_says_why(services, load, folder):
    edit_json(folder / "config.json", hidden_act="gelu")
    loaded = load(folder)
    assert loaded.plan.loader.id == "transformers"
    assert "hidden_act='gelu'" in "".join(loaded.passed_over.values())
    assert text_of(start(services))


def test_a_model_that_no_loader_takes_leaves_the_loaded_one_alone(
    services, load, folder, tiny_llama
):
    load(tiny_llama)
    edit_json(folder / "config.json", quantization_config={"quant_method": "novel"})
    with pytest.raises(LoadstoneError, match="novel format"):
        load(folder)
    assert text_of(start(services))


@pytest.mark.parametrize("stage", ["Repacking as GGUF", "Starting the loader"])
def test_a_cancelled_load_leaves_nothing_behind(services, load, folder, stage):
    def cancel(progress):
        if progress.stage == stage:
            services.manager.cancel_load()

    with pytest.raises(Cancelled):
        load(folder, cancel)
    assert (services.manager.status.state, workers()) == ("empty", [])
    assert not list(services.data.glob("repacked/*.partial"))
    load(folder)
    assert text_of(start(services))


def test_the_last_of_several_loads_wins_and_replies_wait_for_it(services, folder, tiny_llama):
    for path in (tiny_llama, folder, tiny_llama, folder):
        services.manager.load_in_background(services.library.at(path), OPTIONS)
    assert text_of(start(services))
    assert (services.manager.status.model.path, len(workers())) == (folder, 1)


def test_a_crash_shows_the_log_and_the_next_reply_reloads(services, load, small_model):
    load(small_model)
    expected = text_of(start(services))
    workers()[0].suspend()
    events = start(services, 2000)
    workers()[0].kill()
    with pytest.raises(LoadstoneError, match=r"(?s)stopped unexpectedly \(killed.*log ends:\n.+"):
        list(events)
    assert services.manager.status.state == "crashed"
    assert text_of(start(services)) == expected


@pytest.mark.known_fault("unloading leaves memory held")
def test_memory_returns_after_five_loads_one_of_them_failed(services, load, small_model, tmp_path):
    def held():
        return sum(process.memory_info().rss for process in [psutil.Process(), *workers()])

    broken = repacked(small_model, tmp_path)
    broken.write_bytes(broken.read_bytes().replace(b"llama", b"novel", 1))
    before = held()
    for round_ in range(5):
        if round_ == 2:
            with pytest.raises(LoadstoneError, match="novel"):
                load(broken)
            continue
        load(small_model)
        assert text_of(start(services))
        assert held() > before + 250 * 2**20
        services.manager.unload()
    wait_until(lambda: not workers())
    assert held() < before + 5 * 2**20


def test_the_start_up_flags_hold_for_later_loads_that_can_take_them(services, tiny_llama, tmp_path):
    services.manager.start_up_options = {"ctx_size": 300, "threads": 1, "loader": "transformers"}
    text_of(start(services, model=services.library.at(repacked(tiny_llama, tmp_path))))
    assert services.manager.status.loaded.plan.summary == "llama.cpp on the CPU, 300 tokens in f16"

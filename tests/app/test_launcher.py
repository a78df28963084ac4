"""The self-check, the fallback and the saved settings, with real workers on tiny models."""

import signal
from dataclasses import replace

import pytest
import safetensors.torch

from loaders.errors import LoadstoneError
from loaders.runtime.selfcheck import check_engine
from modules.planning.probe import probe_hardware
from modules.services import Services
from modules.serving.manager import ModelManager
from modules.serving.worker import WorkerBackend
from tests.support.engines import open_engine
from tests.support.models import LLAMA_8B, described, machine
from tests.support.processes import workers
from tests.support.product import real_model
from tests.support.tiny import edit_json, tiny_model


@pytest.fixture
def load(services):
    def load(path, on_progress=lambda _: None, **options):
        def report(progress):
            load.stages.append(progress.stage)
            on_progress(progress)

        load.stages = []
        return services.manager.load(services.library.at(path), {"threads": 1, **options}, report)

    return load


def spoil(path, name="model.norm.weight"):
    tensors = safetensors.torch.load_file(path / "model.safetensors")
    tensors[name] = tensors[name] * float("nan")
    safetensors.torch.save_file(tensors, path / "model.safetensors")


def kill_workers(times, signal):
    left = iter(range(times))

    def on_progress(progress):
        if progress.stage == "Checking its output" and next(left, None) is not None:
            (worker,) = workers()
            worker.send_signal(signal)

    return on_progress


def test_the_check_passes_real_models_and_catches_a_wrong_kernel(small_model):
    assert (
        check_engine(open_engine("transformers", real_model("distilbert/distilgpt2"), 16))
        == "sound"
    )
    engine = open_engine("transformers", small_model, cache_type="q4")
    assert check_engine(engine) == "sound"
    # As with ExLlama on AMD Instinct: a norm that is wrong, and only when one token is run.
    for layer in engine._model.model.layers:
        layer.input_layernorm.register_forward_hook(
            lambda _, __, output: output.roll(32, -1) if output.shape[1] == 1 else output
        )
    assert check_engine(engine) == "random"


def test_a_verdict_is_remembered_for_the_files_and_the_plan(load, folder):
    def is_checked(**options):
        load(folder, **options)
        return "Checking its output" in load.stages

    assert [is_checked(), is_checked(), is_checked(ctx_size=100)] == [True, False, False]
    assert is_checked(cache_type="q8")
    edit_json(folder / "config.json", rms_norm_eps=1e-4)
    assert is_checked()


def test_garbage_gives_way_to_the_next_plan_and_is_not_tried_again(load, folder, services):
    load(folder)
    (copy,) = services.data.glob("repacked/*.gguf")
    services.manager.unload()
    whole = copy.read_bytes()
    copy.write_bytes(whole[:-300_000] + b"\xff" * 300_000)
    loaded = load(folder, cache_type="q8")
    assert (loaded.plan.loader.id, loaded.warnings) == ("transformers", ())
    assert list(loaded.passed_over.values()) == ["Its output was not a number in the self-check."]
    assert any(stage.startswith("Trying transformers") for stage in load.stages)

    assert "earlier load" in str(load(folder, cache_type="q8").passed_over)
    assert load.stages.count("Starting the loader") == 1
    copy.write_bytes(whole)
    assert load(folder, cache_type="q8", loader="llama.cpp").warnings == ()
    assert load(folder, cache_type="q8").plan.loader.id == "llama.cpp"


def test_a_model_that_is_random_on_every_plan_loads_on_the_first_with_a_warning(load, tmp_path):
    folder = tiny_model(tmp_path / "untrained")
    for starts in (3, 1):
        loaded = load(folder)
        assert (loaded.plan.loader.id, load.stages.count("Starting the loader")) == (
            "llama.cpp",
            starts,
        )
        assert "close to random" in loaded.warnings[0]


def test_a_model_that_gives_no_numbers_on_any_plan_is_refused(load, folder):
    spoil(folder)
    with pytest.raises(LoadstoneError, match=r"llama\.cpp on .*transformers on .*not a number"):
        load(folder)


def test_a_crash_gives_way_to_the_next_plan_and_counts_against_that_plan_only(
    load, folder, services
):
    def first_plan(**options):
        return services.advisor.advise(
            services.library.at(folder), options, probe_hardware()
        ).ranking.plans[0]

    loaded = load(folder, kill_workers(1, signal.SIGSEGV))
    assert loaded.plan.loader.id == first_plan().loader.id == "transformers"
    assert "Segmentation fault" in str(loaded.passed_over)
    assert "crashed while loading" in first_plan(loader="llama.cpp").all_reasons[-1]
    assert first_plan(ctx_size=100).loader.id == "llama.cpp"


def test_a_worker_that_someone_ended_is_not_blamed(load, folder):
    load(folder, kill_workers(1, signal.SIGTERM))
    assert load(folder).plan.loader.id == "llama.cpp"


def test_running_out_of_memory_gives_a_smaller_plan_and_is_not_held_against_the_first(
    load, small_model
):
    smaller = load(small_model, kill_workers(1, signal.SIGKILL))
    assert (smaller.plan.loader.id, smaller.plan.cache_type) == ("llama.cpp", "q8")
    assert "memory ran out" in str(smaller.passed_over)
    assert load(small_model).plan.cache_type == "f16"


def test_at_most_three_plans_are_tried(load, folder, services, monkeypatch):
    started = []

    def overflow(_, request, report):
        started.append(request)
        raise LoadstoneError("No room.", "out_of_memory")

    monkeypatch.setattr(WorkerBackend, "load", overflow)
    model = replace(
        services.library.at(folder), facts=described(LLAMA_8B | {"num_key_value_heads": 256})
    )
    launcher = replace(services.manager.launcher, probe=lambda: machine(ram_gib=500))
    with pytest.raises(LoadstoneError, match="No room"):
        ModelManager(launcher).load(model, {})
    assert [(each.cache_type, each.ctx_size) for each in started] == [
        ("f16", 8192),
        ("q8", 8192),
        ("q8", 4096),
    ]


def test_a_model_that_does_not_fit_is_refused_unless_a_loader_is_named(services, folder):
    model = services.library.at(folder)
    with pytest.raises(LoadstoneError, match=r"(?s)MiB of RAM.*Naming a loader"):
        services.advisor.advise(model, {}, machine(ram_gib=0.05)).loadable()
    assert services.advisor.advise(model, {"loader": "llama.cpp"}, machine(ram_gib=0.05)).loadable()


def test_the_model_being_replaced_counts_as_free(services, small_model):
    manager = ModelManager(
        replace(services.manager.launcher, probe=lambda: replace(machine(), free_ram_mib=700))
    )
    try:
        cache = manager.load(
            services.library.at(small_model), {"threads": 1}
        ).plan.placement.ram.cache
        assert 700 + cache < manager.hardware_for_next_load().free_ram_mib < 700 + cache + 200
    finally:
        manager.unload()
    assert manager.hardware_for_next_load().free_ram_mib == 700


def test_saved_settings_apply_and_each_value_has_its_source(services, folder):
    model = services.library.at(folder)
    services.advisor.save(model, {"cache_type": "q4", "ctx_size": 500, "threads": 3})
    advice = Services(services.data).advisor.advise(
        model, {"threads": 2, "ctx_size": None}, machine()
    )
    (plan, _), names = advice.ranking.plans, ("cache_type", "threads", "ctx_size", "loader")
    assert (plan.cache_type, plan.threads, plan.ctx_size) == ("q4", 2, 2048)
    assert [advice.source_of(name, plan) for name in names] == [
        "saved for this model",
        "set by you",
        "from the model",
        "for this machine",
    ]


@pytest.mark.parametrize(
    ("saved", "cause", "ctx_size"),
    [
        ({"loader": "ctransformers"}, "no loader 'ctransformers'", 500),
        ({"loader": "exllamav2", "flash_attention": "on"}, "exllamav2: It needs an NVIDIA", 500),
        ({"gpu_split": [8, 8]}, "names 2 GPUs", 2048),
    ],
)
def test_a_saved_choice_that_no_longer_works_is_explained(services, folder, saved, cause, ctx_size):
    model = services.library.at(folder)
    services.advisor.save(model, saved | {"ctx_size": 500})
    advice = services.advisor.advise(model, {}, machine())
    assert advice.loadable()[0].ctx_size == ctx_size
    assert cause in advice.notes[0]


def test_a_saved_loader_that_is_not_installed_is_explained(services, folder, monkeypatch):
    shelf = services.installations.shelves["llama.cpp"]
    monkeypatch.setattr(shelf, "_folder", folder / "empty")
    monkeypatch.setattr(shelf.builder, "folder", folder / "empty")
    assert not shelf.on_disk, "it would remove this machine's own install"
    shelf.remove()
    model = services.library.at(folder)
    services.advisor.save(model, {"loader": "llama.cpp"})
    advice = services.advisor.advise(model, {}, machine())
    assert advice.loadable()[0].loader.id == "transformers"
    assert "llama.cpp: It is not installed." in advice.notes[0]

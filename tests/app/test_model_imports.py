import shutil

import pytest
import yaml

from tests.support.moving import turns, write_files

NAME = "heron (v2)+chat"


@pytest.fixture
def moved(services, tiny_llama, tmp_path):
    models = tmp_path.resolve() / "tgw/user_data/models"
    shutil.copytree(tiny_llama, models / NAME)

    def run(entries):
        text = entries if isinstance(entries, str) else yaml.safe_dump(entries, sort_keys=False)
        write_files(models, {"config-user.yaml": text})
        outcome = services.importer.import_paths([tmp_path / "tgw"])
        assert services.library.named(NAME).path == models / NAME
        return services.advisor.saved_settings.get(str(models / NAME)), outcome

    return run


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            {"loader": "llamacpp_HF", "n_ctx": "128", "n_gpu_layers": 20, "cache_8bit": True}
            | {"threads": 0, "alpha_value": 1, "rope_freq_base": 0, "wbits": "None"},
            {"loader": "llama.cpp", "ctx_size": 128, "gpu_layers": 20, "cache_type": "q8"},
        ),
        (
            {"ctx_size": 0, "gpu_layers": -1, "cache_type": "fp16", "gpu_split": "", "threads": 3},
            {"cache_type": "f16", "threads": 3},
        ),
        (
            {"loader": "Transformers", "bf16": True, "cpu": True, "load_in_4bit": False},
            {"loader": "transformers", "dtype": "bfloat16", "gpu_layers": 0},
        ),
        ({"max_seq_len": 128, "n_ctx": 64, "n_gpu_layers": 0}, {"ctx_size": 128}),
    ],
)
def test_old_and_new_keys_become_ours_once(moved, theirs, ours):
    saved, outcome = moved({f"{NAME}$": theirs})
    assert saved == ours
    assert [(each.kind, each.notes) for each in outcome.imported] == [("model-settings", ())]
    again = moved({f"{NAME}$": theirs})[1]
    assert (again.imported, len(again.already_here), again.remarks) == ([], 1, [])


def test_patterns_apply_in_order_and_a_bad_one_matches_nothing(moved):
    entries = {".*": {"threads": 2, "n_ctx": 64}, "HERON": {"threads": 3}, "chat$": {"threads": 4}}
    entries |= {key: {"threads": 5} for key in ("(", "(.*.*.*.*.*)*!", "(a{9999}){9999}")}
    saved, outcome = moved(entries)
    assert saved == {"threads": 3, "ctx_size": 64}
    assert "settings for 'chat', '('" in outcome.notes[-1]


@pytest.mark.parametrize(
    "bad",
    [
        {"loader": "ExLlamav3"},  # for another format
        {"loader": "TensorRT-LLM"},
        {"cache_type": "q4_q8"},
        {"ctx_size": "lots"},
        {"trust_remote_code": True},
        {"extra_flags": "marker"},
        {"mlock": True},
    ],
)
def test_what_would_strand_the_model_or_run_code_is_left_out_with_a_note(moved, bad):
    saved, outcome = moved({f"{NAME}$": bad | {"threads": 2}})
    assert saved == {"threads": 2}
    assert min(bad) in outcome.notes[0]


def test_settings_saved_here_stay(moved):
    moved({".*": {"threads": 2}})
    saved, outcome = moved({".*": {"threads": 3, "n_ctx": 64}})
    assert saved == {"threads": 2}
    assert "saved for it here were kept" in outcome.notes[-1]


@pytest.mark.parametrize("text", ["a: [", ""])
def test_with_a_damaged_file_the_models_are_still_used(moved, text):
    saved, outcome = moved(text)
    assert (saved, outcome.succeeded) == (None, True)
    assert outcome.skipped[0].path.endswith("config-user.yaml")


def test_settings_that_come_without_models_apply_to_the_library(services, tiny_llama, tmp_path):
    services.add_folder(str(tiny_llama.parent))
    files = {"config-user.yaml": "tiny-llama$: {n_ctx: 64}", "chat.json": turns("Hi")}
    outcome = services.importer.import_paths([write_files(tmp_path / "loose", files)])
    assert [each.kind for each in outcome.imported] == ["chat", "model-settings"]
    assert services.advisor.saved_settings.get(outcome.imported[1].id) == {"ctx_size": 64}


def test_a_folder_of_models_that_the_flags_name(services, folder, tmp_path):
    flags = f'# --model-dir absent\n--listen --model-dir "{folder.parent}"'
    write_files(tmp_path / "tgw", {"user_data/CMD_FLAGS.txt": flags})
    assert services.importer.import_paths([tmp_path / "tgw"]).skipped == []
    assert services.library.named("tiny")

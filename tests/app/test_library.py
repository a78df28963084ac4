import json
import shutil

import gguf
import pytest

from loaders.errors import LoadstoneError
from modules.library.catalog import Broken, Library
from modules.library.gguf_header import BLOCKS
from modules.library.inspection import inspect_model
from modules.library.own_models import OwnModels
from tests.support.models import write_gguf
from tests.support.quantised import quantised


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "owner/tiny")


def test_the_block_sizes_are_those_of_the_gguf_package():
    assert {kind: gguf.GGML_QUANT_SIZES[kind] for kind in BLOCKS} == BLOCKS


def test_one_broken_model_hides_no_other(folder, tmp_path):
    write_gguf(tmp_path / "deep/er/m.Q4_0.gguf")
    write_gguf(tmp_path / "mmproj-m.gguf", "clip")
    (tmp_path / "empty.gguf").touch()
    found = {entry.name: entry for entry in Library([tmp_path, tmp_path / "absent"]).scan()}
    assert list(found) == ["deep/er/m.Q4_0", "empty", "owner/tiny"]
    assert [found[name].facts.trained_context for name in ("deep/er/m.Q4_0", "owner/tiny")] == [
        4096,
        2048,
    ]
    assert isinstance(found["empty"], Broken)


def test_a_gguf_cut_anywhere_is_noticed(tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    whole = path.read_bytes()
    for length in range(4, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(LoadstoneError, match="is truncated"):
            inspect_model("m", path)


@pytest.mark.parametrize("length", [0, 5, 100, 5000, -1])
def test_cut_safetensors_are_noticed(folder, length):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:length])
    with pytest.raises(LoadstoneError, match=r"model\.safetensors is truncated"):
        inspect_model("m", folder)


def test_a_split_gguf_is_one_model_and_a_missing_part_is_named(tmp_path):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=1)
    library = Library([tmp_path])
    assert library.paths() == {"m": tmp_path / "m-00001-of-00003.gguf"}
    assert library.at(tmp_path / "m-00003-of-00003.gguf").path == library.named("m").path
    (tmp_path / "m-00002-of-00003.gguf").unlink()
    with pytest.raises(LoadstoneError, match=r"m-00002-of-00003\.gguf is missing"):
        library.named("m")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"tjgg\x03", "old GGML format"), (b"<html>", "not a GGUF file")]
)
def test_other_files_named_gguf_are_explained(tmp_path, content, cause):
    (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(LoadstoneError, match=cause):
        inspect_model("m", tmp_path / "m.gguf")


def test_a_quantised_folder_is_not_taken_for_plain_weights(folder):
    packed = quantised(folder, folder.with_name("packed"), "awq")
    assert inspect_model("m", packed).facts.format == "awq"


def test_a_model_is_found_by_the_ways_people_name_it(folder, tmp_path):
    library = Library([tmp_path])
    found = [library.named("OWNER/Tiny"), library.named("tiny"), library.at(folder / "config.json")]
    assert {(model.name, model.path) for model in found} == {("owner/tiny", folder)}
    assert library.named("gpt-4o") is library.named("") is None
    assert "Did you mean owner/tiny?" in str(library.not_found("owner/tony"))


def test_an_ambiguous_name_is_not_guessed(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "other/tiny")
    with pytest.raises(LoadstoneError, match="other/tiny or owner/tiny"):
        Library([tmp_path]).named("tiny")


def test_vocabularies_that_start_alike_are_each_read_rightly(tmp_path):
    common = [f"token{number}" for number in range(3000)]
    for number, ending in enumerate(["<end>", "<end>", "<a longer end>", "<END>"]):
        path = write_gguf(tmp_path / f"{number}.gguf", tokens=[*common, ending])
        assert inspect_model("m", path).facts.weights.total == 3 * 4 * 8 * 4


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '{"text_config": 3, "hidden_size": "wide", "architectures": 1}',
        '{"num_hidden_layers": 1e99}',
    ],
)
def test_a_strange_config_breaks_no_listing(folder, tmp_path, text):
    (folder / "config.json").write_text(text)
    assert [entry.name for entry in Library([tmp_path]).scan()] == ["owner/tiny"]


def test_other_apps_models_are_offered_and_read_in_place(tiny_llama, tmp_path, monkeypatch):
    for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME", "OLLAMA_MODELS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    cached = tmp_path / ".cache/huggingface/hub/models--owner--tiny"
    shutil.copytree(tiny_llama, cached / "blobs")
    for revision, files in {
        "abc": list(tiny_llama.iterdir()),
        "old": [tiny_llama / "config.json"],
    }.items():
        (cached / "snapshots" / revision).mkdir(parents=True)
        for file in files:
            (cached / "snapshots" / revision / file.name).symlink_to(cached / "blobs" / file.name)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("abc")
    write_gguf(tmp_path / ".lmstudio/models/maker/repo/m.Q4_0.gguf")
    write_gguf(tmp_path / "text-generation-webui/user_data/models/old.gguf")
    write_gguf(tmp_path / ".ollama/models/blobs/sha256-1")
    manifests = tmp_path / ".ollama/models/manifests/registry.ollama.ai/library/llama3"
    manifests.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:1"}
    (manifests / "8b").write_text(json.dumps({"layers": [layer]}))
    (manifests / "damaged").write_text("{")

    offers = [each for each in Library([]).offers() if each.path.is_relative_to(tmp_path)]
    apps = ["Hugging Face cache", "LM Studio", "Ollama", "text-generation-webui"]
    assert [(offer.app, offer.count) for offer in offers] == [(app, 1) for app in apps]
    library = Library([offer.path for offer in offers])
    assert [model.name for model in library.scan()] == [
        "llama3:8b",
        "maker/repo/m.Q4_0",
        "old",
        "owner/tiny",
    ]
    assert library.named("llama3:8b").facts.format == "gguf"
    assert not set(offers) & set(library.offers())


@pytest.mark.parametrize("stray", ["config.json", "owner/config.json", "owner/stray.safetensors"])
def test_a_stray_file_hides_no_model_and_deleting_it_takes_none(tiny_llama, tmp_path, stray):
    own = OwnModels(tmp_path)
    shutil.copytree(tiny_llama, own.folder / "owner/tiny")
    (own.folder / "owner/notes.txt").touch()
    (own.folder / stray).write_text("{}")
    assert Library([own.folder]).named("owner/tiny").facts.format == "safetensors"
    own.delete(own.folder / "owner")
    assert sorted(path.name for path in (own.folder / "owner").iterdir()) == ["notes.txt", "tiny"]
    assert Library([own.folder]).named("owner/tiny")

import shutil

import gguf
import numpy as np
import pytest

from loaders.errors import LoadstoneError
from loaders.registry import ModelFacts
from modules.library.catalog import Broken, Library
from modules.library.gguf_header import BLOCKS
from modules.library.inspection import inspect_model
from tests.support.tiny import edit_json


def write_gguf(path, architecture="llama", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_context_length(4096)
    writer.add_token_list(["a", "b"])
    writer.add_token_scores([0.0, 1.0])
    for name in "abc":
        writer.add_tensor(name, np.ones((4, 8), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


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
    assert found["deep/er/m.Q4_0"].facts == ModelFacts("gguf", "llama", 4096)
    assert found["owner/tiny"].facts == ModelFacts("safetensors", "llama", 2048)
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
    edit_json(folder / "config.json", quantization_config={"quant_method": "awq"})
    assert inspect_model("m", folder).facts.format == "awq"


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

"""No pickle or setting in a model's folder runs code. Each trap would write a marker."""

import json
import re
import shutil

import pytest
import safetensors.torch
import torch

from loaders.engines import exl_checkpoint, server_commands
from loaders.engines.mapped_checkpoint import MappedCheckpoint
from loaders.engines.transformers.embedder import open_embedder
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.engines.transformers.weights import read_config
from loaders.errors import LoadstoneError
from loaders.protocol import Load
from loaders.registry import find_loaders
from modules.library.catalog import Library
from modules.paths import ROOT
from modules.planning.planner import rank_plans
from tests.support.comparing import Trap
from tests.support.embedders import tiny_embedder
from tests.support.engines import open_engine, repacked
from tests.support.model_files import (
    write_folder,
)
from tests.support.models import GPTQ, machine
from tests.support.tiny import edit_json

DENSE = {"in_features": 32, "out_features": 8, "bias": True}
ADAPTER = {"peft_type": "LORA", "r": 2, "target_modules": ["q_proj"]}


@pytest.fixture
def marker(tmp_path):
    yield (path := tmp_path / "marker")
    assert not path.exists()


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "models/tiny")


@pytest.fixture(params=[True, False], ids=["zip", "before torch 1.6"])
def trapped(request, marker, monkeypatch):
    """Leaves a folder with only a `.bin` for its weights."""
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")

    def trap(folder, name="pytorch_model.bin"):
        (folder / "model.safetensors").unlink(missing_ok=True)
        values = {"note": Trap(marker)}
        torch.save(values, folder / name, _use_new_zipfile_serialization=request.param)
        return folder

    return trap


def embedder(folder):
    return open_embedder(Load("", str(folder), 64, 1, settings={"dtype": "float32"}))


def test_the_trap_springs_on_a_careless_reader(trapped, folder, marker):
    torch.load(trapped(folder) / "pytorch_model.bin", weights_only=False)["note"].close()
    marker.unlink()


@pytest.mark.known_fault("pickled weights run code")
@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda folder: open_engine("transformers", folder), "holds code"),
        (lambda folder: repacked(folder, folder), "more than weights|torch 1.6 and later"),
        (MappedCheckpoint, "holds code"),
        (exl_checkpoint.Checkpoint, "pickled weights"),
    ],
    ids=["transformers", "the repack", "autogptq, hqq and quip", "exllama"],
)
def test_a_pickle_that_holds_code_is_refused(trapped, folder, read, cause):
    with pytest.raises(LoadstoneError, match=cause):
        read(trapped(folder))


@pytest.mark.known_fault("pickled weights run code")
def test_a_pickle_is_listed_unopened_and_given_to_no_serving_engine(trapped, folder):
    edit_json(folder / "config.json", quantization_config=GPTQ)
    (model,) = Library([trapped(folder).parent]).scan()
    servers = [spec for spec in find_loaders() if spec.server]
    assert (model.facts.is_pickled, len(servers)) == (True, 2)
    for spec in servers:
        ranking = rank_plans(model.facts, machine("RTX 3090"), {"loader": spec.id}, servers)
        assert "pickled" in ranking.rejected[spec.id]


@pytest.mark.parametrize("part", ["", "2_Dense"])
def test_no_part_of_an_embedding_model_is_unpickled(trapped, tmp_path, part):
    trapped((folder := tiny_embedder(tmp_path / "m", steps=[DENSE])) / part)
    with pytest.raises(LoadstoneError, match="holds code"):
        embedder(folder)


def test_no_adapter_is_unpickled(trapped, tiny_llama, tmp_path):
    lora = write_folder(tmp_path / "lora", {"adapter_config.json": ADAPTER})
    settings = {"lora": str(trapped(lora, "adapter_model.bin"))}
    with pytest.raises(LoadstoneError, match="holds code"):
        open_engine("transformers", tiny_llama, settings=settings)
    with pytest.raises(LoadstoneError, match="is a pickle"):
        server_commands.adapter_of(settings)


@pytest.mark.known_fault("pickled weights run code")
@pytest.mark.parametrize("version", ["2.2.1+cu121", "2.5.1", "2.9.1"])
def test_an_old_torch_opens_no_pickle(folder, monkeypatch, version):
    weights = folder / "model.safetensors"
    torch.save(safetensors.torch.load(weights.read_bytes()), folder / "pytorch_model.bin")
    weights.unlink()
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    with pytest.raises(LoadstoneError, match="cannot read safely"):
        open_engine("transformers", folder)


def test_only_two_files_open_a_pickle():
    opens = re.compile(r"torch\.load\(|pickle\.(loads?\(|Unpickler)|allow_pickle")
    files = (file for top in ("loaders", "modules/library") for file in (ROOT / top).rglob("*.py"))
    found = {file.name for file in files if opens.search(file.read_text("utf-8"))}
    assert found == {"torch_pickles.py", "pickles.py"}


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_config_chooses_no_kernel_from_a_hub(folder, key):
    edit_json(folder / "config.json", **{key: "owner/kernel"})
    assert read_config(folder)._attn_implementation is None


def test_an_adapter_names_no_module_to_import(tiny_llama, tmp_path, marker, monkeypatch):
    settings = ADAPTER | {"megatron_config": {"a": 1}, "megatron_core": "own_core"}
    code = f"open({str(marker)!r}, 'w').close()".encode()
    lora = write_folder(tmp_path / "lora", {"adapter_config.json": settings, "own_core.py": code})
    safetensors.torch.save_file({"a.weight": torch.ones(1)}, lora / "adapter_model.safetensors")
    monkeypatch.syspath_prepend(lora)
    with pytest.raises(LoadstoneError, match="The adapter"):
        open_engine("transformers", tiny_llama, settings={"lora": str(lora)})


def test_a_tokenizer_is_not_read_from_where_its_settings_point(folder, tmp_path):
    outside = (folder / "tokenizer.json").rename(tmp_path / "tokenizer.1.0.json")
    places = {"tokenizer_file": str(outside), "fast_tokenizer_files": [str(outside)]}
    (folder / "tokenizer_config.json").write_text(json.dumps(places))
    with pytest.raises(LoadstoneError, match="no other tokenizer"):
        Tokenizer(folder)

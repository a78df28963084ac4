"""Embedding models in the library and the planner."""

import json
import shutil

import pytest

from loaders.engines.transformers.embedder import open_embedder
from loaders.errors import LoadstoneError
from loaders.pipeline import pipeline_in
from loaders.protocol import Load
from loaders.registry import find_loaders
from modules.library.address import Address
from modules.library.catalog import Library
from modules.library.download import download_model
from modules.library.hub import Hub
from modules.library.offers import list_offers
from modules.library.own_models import OwnModels
from modules.planning.planner import rank_plans
from tests.support.embedders import tiny_embedder
from tests.support.models import machine, write_gguf

DENSE = {"in_features": 32, "out_features": 8, "bias": True}
REPO = Address("owner/embedder")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    files = {"sentence_bert_config.json": {"max_seq_length": 128}}
    return tiny_embedder(tmp_path_factory.mktemp("e"), steps=[DENSE, "Normalize"], files=files)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "embedder")


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_it_is_listed_but_not_for_chat(folder, tiny_llama):
    write_gguf(folder.parent / "pooled.gguf", "qwen3", {"{}.pooling_type": 3})
    library = Library([folder.parent, tiny_llama])
    assert [(m.name, m.facts.embeds) for m in library.scan()] == [
        ("embedder", True),
        ("tiny-llama", False),
    ]
    assert [model.name for model in library.chat_models()] == ["tiny-llama"]
    (folder / "modules.json").unlink()  # nothing then says how to pool
    assert [model.name for model in library.scan()] == ["tiny-llama"]


def test_a_download_takes_its_numbered_folders_and_a_deletion_leaves_nothing(
    hub, original, tmp_path
):
    spare = {"onnx/model.onnx": b"x", "2_Dense/pytorch_model.bin": b"x", "train.py": b"x"}
    hub.add(REPO.repo, contents(original) | spare)
    own, client = OwnModels(tmp_path), Hub(endpoint=hub.url)
    (offer,) = list_offers(client, REPO)
    assert (offer.facts.embeds, offer.facts.trained_context) == (True, 128)
    path = download_model(REPO, own.folder, lambda _: None, client)
    assert contents(path) == contents(original)

    shutil.rmtree(path / "1_Pooling")
    assert "1_Pooling/config.json is missing" in Library([own.folder]).scan()[0].problem.replace(
        "\\", "/"
    )
    download_model(REPO, own.folder, lambda _: None, client)
    assert contents(path) == contents(original)

    own.delete(path)
    assert not path.exists()


@pytest.mark.parametrize("cards", [(), ("RTX 3090",), ("RTX 3090", "RTX 3090")])
def test_it_is_planned_on_one_device_with_no_cache(folder, cards):
    facts = Library([]).at(folder).facts
    ranking = rank_plans(facts, machine(*cards), {}, find_loaders())
    (plan,) = ranking.plans
    (device,) = plan.placement.devices
    assert (plan.loader.id, plan.ctx_size, plan.fits) == ("transformers", 128, True)
    assert (device.name, device.cache) == ("RTX 3090" if cards else "CPU", 0)
    assert "embedding models" in ranking.rejected["llama.cpp"]
    longer = rank_plans(facts, machine(*cards), {"ctx_size": 129}, find_loaders())
    assert "at most 128 tokens" in longer.main_objection


def module(kind, path):
    return {"type": f"sentence_transformers.models.{kind}", "path": path}


MODEL = module("Transformer", "")


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("modules.json", [MODEL, module("LSTM", "1_LSTM")], "models.LSTM"),
        ("modules.json", [{"type": "custom_st.Transformer", "path": ""}], "custom_st"),
        ("modules.json", [MODEL, module("Pooling", "../other")], "'../other'"),
        ("modules.json", [MODEL], "no Pooling"),
        ("modules.json", None, "not a list of modules"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median pooling"),
        ("2_Dense/config.json", DENSE | {"activation_function": "own.Tanh"}, "own.Tanh"),
        ("2_Dense/config.json", DENSE | {"use_residual": True}, "use_residual"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "modality_config"),
        ("sentence_bert_config.json", {"max_seq_length": "long"}, "max_seq_length.*'long'"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
    ],
)
def test_what_would_change_the_vectors_is_refused_by_name(folder, name, values, cause):
    (folder / name).write_text(json.dumps(values))
    with pytest.raises(LoadstoneError, match=cause):
        Library([]).at(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_its_settings_read_the_same_however_they_were_saved(folder, original, encoding):
    (folder / "sentence_bert_config.json").write_text(
        '{"max_seq_length": "128",\r\n"do_lower_case": null}'
    )
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text("utf-8"), encoding)
    assert pipeline_in(folder) == pipeline_in(original)
    loads = (Load("", str(f), 128, 1, settings={"dtype": "float32"}) for f in (folder, original))
    saved, clean = (m.embed([m.prepare("Naïve café")]).tolist() for m in map(open_embedder, loads))
    assert saved == clean

"""The quip loader, in the user's own installation, on models rounded with its codebooks."""

import pytest

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json
from tests.engines.cases.quip import ON_GPU, SIZES
from tests.support.comparing import Reloader, edited, error_of, expected_logits
from tests.support.made import dequantised, made
from tests.support.tiny import edit_json, tiny_model

pytestmark = pytest.mark.gpu

LINEAR = {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}
MODELS = {
    "E8P12": {},
    "E8P12RVQ3B": {"tie_word_embeddings": True},
    "E8P12RVQ4B": {"rope_parameters": LINEAR, "intermediate_size": 768},  # not a power of two
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    sources = [tiny_model(root / name, **SIZES | config) for name, config in MODELS.items()]
    folders = made("quip", [(source, {"name": source.name}) for source in sources])
    return dict(zip(MODELS, zip(sources, folders, strict=True), strict=True))


@pytest.fixture(scope="module")
def quip(models):
    reloader = Reloader("quip", **ON_GPU)
    reloader.logits(models["E8P12"][1])
    return reloader


@pytest.mark.parametrize("name", MODELS)
def test_it_computes_what_transformers_does_with_the_same_weights(quip, models, name, tmp_path):
    source, folder = models[name]
    expected = expected_logits(source, dequantised(folder), tmp_path)
    assert error_of(quip.logits(folder), expected) < 0.02


@pytest.mark.parametrize("part", ["Qidxs", "SU", "SV", "fuse_scales"])
@pytest.mark.parametrize("fault", ["lacks the tensor", "wrong shape for"])
def test_a_missing_or_misshapen_tensor_is_named(quip, models, part, fault, tmp_path):
    name = f"model.layers.1.mlp.upgate_proj.{part}"

    def spoil(tensors):
        whole = tensors.pop(name)
        tensors |= {name: whole[:-1]} if "shape" in fault else {}

    with pytest.raises(LoadstoneError, match=f"{fault} {name}"):
        quip.logits(edited(models["E8P12"][1], tmp_path / "m", spoil))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"codebook": "D4"}, "D4 codebook"),
        ({"codebook_version": 0}, "version 0 of the E8P12 codebook"),
        ({"model_version": 0}, "model_version 0"),
        ({"lora_rank": 16}, "lora_rank"),
    ],
)
def test_what_quip_has_dropped_is_named(quip, models, change, named, tmp_path):
    config = edited(models["E8P12"][1], tmp_path / "m") / "config.json"
    edit_json(config, quip_params=read_json(config)["quip_params"] | change)
    with pytest.raises(LoadstoneError, match=named):
        quip.logits(config.parent)

"""Files that a loader could run wrongly with no error, on every loader that reads them."""

import re
import shutil

import numpy as np
import pytest
import torch

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json
from loaders.runtime.engine import Run
from tests.support.comparing import edited
from tests.support.engines import open_engine, repacked
from tests.support.quantised import quantised
from tests.support.tiny import edit_json

G_IDX = "model.layers.0.mlp.down_proj.g_idx"


@pytest.fixture(params=["llama.cpp", "transformers", "autogptq"])
def logits(request):
    def logits(folder):
        is_repacked = request.param == "llama.cpp"
        path = repacked(folder, folder.parent, exact=False) if is_repacked else folder
        return open_engine(request.param, path).forward([Run(0, list(range(10, 90)), 1)])[0]

    return logits


@pytest.fixture(scope="module")
def shuffled(tiny_llama, tmp_path_factory):
    return quantised(tiny_llama, tmp_path_factory.mktemp("act-order"), "gptq", act_order=True)


def drop_all(tensors):
    for name in [name for name in tensors if name.endswith(".g_idx")]:
        del tensors[name]


@pytest.mark.parametrize(
    ("change", "keeps_settings"),
    [
        (drop_all, True),
        (lambda tensors: tensors.pop(G_IDX), False),
        (lambda tensors: tensors[G_IDX].zero_(), True),
    ],
    ids=["none", "one missing", "blank"],
)
def test_act_order_without_its_order_is_refused(logits, shuffled, tmp_path, change, keeps_settings):
    folder = edited(shuffled, tmp_path / "m", change)
    if not keeps_settings:
        edit_json(folder / "config.json", quantization_config=None)
    with pytest.raises(LoadstoneError, match=re.escape(G_IDX)):
        logits(folder)


def test_a_layer_that_the_config_leaves_out_is_refused(logits, shuffled, tmp_path):
    folder = shutil.copytree(shuffled, tmp_path / "m")
    edit_json(folder / "config.json", num_hidden_layers=1)
    with pytest.raises(LoadstoneError, match=r"tensor model\.layers\.1\."):
        logits(folder)


def test_a_bias_that_the_config_leaves_out_is_refused(tiny_llama, tmp_path):
    bias = {"model.layers.0.self_attn.q_proj.bias": torch.ones(128)}
    folder = edited(tiny_llama, tmp_path / "m", lambda tensors: tensors.update(bias))
    with pytest.raises(LoadstoneError, match=r"q_proj\.bias"):
        open_engine("transformers", folder)


def test_scaling_added_by_hand_keeps_the_saved_theta(logits, shuffled, tmp_path):
    by_hand, whole = (shutil.copytree(shuffled, tmp_path / name) for name in "ab")
    saved = read_json(shuffled / "config.json")["rope_parameters"] | {"rope_theta": 50.0}
    scaling = {"rope_type": "linear", "factor": 2.0}
    edit_json(by_hand / "config.json", rope_parameters=saved, rope_scaling=scaling)
    edit_json(whole / "config.json", rope_parameters=saved | scaling)
    np.testing.assert_array_equal(logits(by_hand), logits(whole))

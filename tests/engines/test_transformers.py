import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from loaders.engines.transformers.architectures import ARCHITECTURES
from loaders.errors import LoadstoneError
from loaders.runtime.engine import Run
from tests.support.engines import open_engine
from tests.support.tiny import edit_json, tiny_model


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "tiny")


def as_pickle(folder):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(tensors, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "novel"}, "no novel architecture"),
        ({"model_type": "bert"}, "not a causal language model"),
        ({"model_type": "t5"}, "not a causal language model"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"intermediate_size": 64}, "wrong shape"),
    ],
)
def test_a_model_that_would_write_garbage_is_refused(change, cause, folder):
    edit_json(folder / "config.json", **change)
    with pytest.raises(LoadstoneError, match=cause):
        open_engine("transformers", folder)


def test_a_folder_with_no_tokenizer_is_refused(folder):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(LoadstoneError, match=r"no tokenizer\.json"):
        open_engine("transformers", folder)


def test_a_context_beyond_a_table_of_positions_is_refused(tmp_path):
    folder = tiny_model(tmp_path, "gpt2", max_position_embeddings=128)
    with pytest.raises(LoadstoneError, match="only 128 positions"):
        open_engine("transformers", folder, 256)


def test_pickled_weights_give_the_same_logits(folder, tiny_llama):
    engines = [open_engine("transformers", path) for path in (as_pickle(folder), tiny_llama)]
    np.testing.assert_allclose(
        *(engine.forward([Run(0, [5, 6], 1)])[0] for engine in engines), 1e-4
    )


def test_the_text_model_of_a_vision_model_runs(tmp_path):
    text = {"hidden_size": 64, "num_hidden_layers": 4, "intermediate_size": 64, "vocab_size": 512}
    vision = {"depth": 1, "hidden_size": 32, "num_heads": 2, "out_hidden_size": 64}
    config = transformers.AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    whole = transformers.AutoModelForImageTextToText.from_config(config).eval()
    whole.save_pretrained(tiny_model(tmp_path))
    (rows,) = open_engine("transformers", tmp_path).forward([Run(0, [5, 6, 7], 3)])
    np.testing.assert_allclose(rows, whole(torch.tensor([[5, 6, 7]])).logits[0].detach(), atol=0.01)


def test_the_spec_lists_the_pinned_versions_architectures():
    assert set(ARCHITECTURES) == set(
        transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    )

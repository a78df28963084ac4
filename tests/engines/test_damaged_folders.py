"""Damaged files of a model folder, through the readers that a worker has."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import example, given

from loaders.engines.exl_checkpoint import Checkpoint as ExlCheckpoint
from loaders.engines.exl_config import ModelConfig
from loaders.engines.llama_cpp.added_tokens import AddedTokens
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.engines.transformers.weights import read_config
from loaders.protocol import Load
from loaders.repack.notes import AddedToken, TokenizerNotes
from modules.library.gguf_header import read_gguf_header
from tests.support.damage import damaged_documents, read_or_refused, refusal_under_cap
from tests.support.engines import repacked
from tests.support.model_files import (
    TOKENIZER_FILES,
    one_damaged,
    saved,
    sentencepiece_model,
    write_folder,
)
from tests.support.models import GPTQ, llama_config, safetensors_bytes, with_header

WIDTH, UP = 32, "model.layers.0.mlp.up_proj"
CONFIG = llama_config(WIDTH, 1, 1, 1, WIDTH, 8, 64, eos_token_id=[1], tie_word_embeddings=True)
ORIGINAL = {"factor": 2.0, "original_max_position_embeddings": 32}
CONFIGS = (
    CONFIG | {"rope_scaling": ORIGINAL | {"type": "yarn"}, "rope_theta": 1e4},
    CONFIG | {"rope_parameters": ORIGINAL | {"rope_type": "dynamic", "rope_theta": 1e4}},
    CONFIG | {"model_type": "mistral", "sliding_window": 8, "layer_types": ["sliding_attention"]},
    CONFIG | {"model_type": "gemma2", "head_dim": WIDTH, "query_pre_attn_scalar": 8},
    CONFIG | {"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 1},
)
MATRICES = [f"self_attn.{each}_proj" for each in "qkvo"] + ["mlp.gate_proj", "mlp.down_proj"]
NORMS = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
OTHERS = {
    "model.embed_tokens.weight": ("F16", 8, WIDTH),
    **{f"model.layers.0.{name}.weight": ("F16", WIDTH, WIDTH) for name in MATRICES},
    **{f"model.{name}.weight": ("F16", WIDTH) for name in NORMS},
}
AS_GPTQ = {
    "qweight": np.zeros((4, WIDTH), np.int32),
    "qzeros": np.full((1, 4), 0x77777777, np.int32),
    "scales": np.ones((1, WIDTH), np.float16),
    "g_idx": np.zeros(WIDTH, np.int32),
}
AS_EXL2 = {
    "q_weight": np.zeros((6, WIDTH), np.int32),
    "q_groups": np.array([8, 0, 4, 4], np.int16),
    "q_scale": np.zeros((2, 4), np.int32),
    "q_scale_max": np.ones(2, np.float16),
    "q_invperm": np.arange(WIDTH, dtype=np.int32),
}
PACKED = [
    safetensors.numpy.save({f"{UP}.{part}": values for part, values in parts.items()})
    for parts in (AS_GPTQ, AS_EXL2)
]
SOUND = TOKENIZER_FILES | {
    "config.json": CONFIG,
    "a.safetensors": safetensors_bytes(OTHERS),
    "b.safetensors": PACKED[0],
}


PIECES = {b"<unk>": 2, b"</s>": 3, b"<0x61>": 6, b"a": 1}
SENTENCEPIECE = {
    "tokenizer.model": sentencepiece_model(PIECES),
    "added_tokens.json": {"<pad>": 4},
    "tokenizer_config.json": TOKENIZER_FILES["tokenizer_config.json"] | {"legacy": True},
}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "model"


def repack_of(folder, files):
    """The header of a whole GGUF, or None after a refusal."""
    path = read_or_refused(repacked, write_folder(folder, files), folder, exact=False)
    return path and read_gguf_header(path)


def without_json(files):
    return {name: held for name, held in SOUND.items() if name != "tokenizer.json"} | files


def test_the_samples_are_sound(scratch):
    for files in (SOUND, SOUND | {"b.safetensors": PACKED[1]}, without_json(SENTENCEPIECE)):
        assert len(repack_of(scratch, files).tensor_sizes) == 11
    assert Tokenizer(write_folder(scratch, SOUND)).encode("aa</s>") == [2, 1]


@pytest.mark.parser
@given(saved(*CONFIGS))
def test_any_config_is_repacked_or_refused(scratch, config):
    if header := repack_of(scratch, SOUND | {"config.json": config}):
        assert all(np.isfinite(v) for v in header.metadata.values() if isinstance(v, float))


@pytest.mark.parser
@given(saved(*CONFIGS))
def test_any_config_is_read_for_the_torch_loaders_or_refused(scratch, config):
    def read_for_exllama():
        stated = ModelConfig(Load("", str(scratch), 128, 1, settings={"alpha_value": 2}))
        stated.settle_rope()
        return stated.window(0)

    read_or_refused(read_config, write_folder(scratch, {"config.json": config}))
    assert (read_or_refused(read_for_exllama) or 0) >= 0


@pytest.mark.parametrize(
    ("stated", "refusal"),
    [
        ({"model_type": "gemma2", "num_hidden_layers": 2**31}, "num_hidden_layers to more than 1,"),
        ({"model_type": "gpt2", "n_layer": 1e30}, "n_layer to more than 1,000"),
        ({"text_config": {"num_local_experts": 2**31}}, "num_local_experts to more than 100,000"),
        ({"vision_config": {"depth": 1001}}, "depth to more than 1,000"),
        ({"num_labels": 2**31}, "num_labels to more than 100,000"),
    ],
)
def test_a_count_that_would_fill_the_memory_is_refused_first(tmp_path, stated, refusal):
    code = """
        from pathlib import Path
        from loaders.model_folder import read_model_config
        read_model_config(Path(sys.argv[1]))
    """
    folder = write_folder(tmp_path / "model", {"config.json": CONFIG | stated})
    assert refusal in refusal_under_cap(code, folder)


@pytest.mark.parser
@given(
    one_damaged({"b.safetensors": PACKED[0], "quantize_config.json": GPTQ | {"format": "gptq"}})
    | one_damaged({"b.safetensors": PACKED[1]})
    | damaged_documents(*(json.loads(each[8 : 8 + each[0] + 256 * each[1]]) for each in PACKED))
    .map(lambda table: with_header(table) + bytes(2048))
    .map(lambda content: {"b.safetensors": content})
)
def test_any_quantised_matrix_is_read_or_refused(scratch, files):
    def check_for_exllama():
        checkpoint = ExlCheckpoint(scratch)
        groups = checkpoint.expect_gptq(UP, WIDTH, WIDTH)
        checkpoint.finish()
        return groups

    repack_of(scratch, SOUND | files)
    assert read_or_refused(check_for_exllama) != 0


@pytest.mark.parser
@given(one_damaged(TOKENIZER_FILES))
def test_any_tokenizer_is_read_or_refused(scratch, files):
    if header := repack_of(scratch, SOUND | files):
        assert header.metadata[gguf.Keys.Tokenizer.EOS_ID] < CONFIG["vocab_size"]
    if tokenizer := read_or_refused(Tokenizer, scratch):
        assert tokenizer.vocabulary.size <= 2**24
        assert all(type(tokenizer.token_bytes(id_)) is bytes for id_ in tokenizer.encode("aa</s>"))


@pytest.mark.parser
@given(one_damaged(SENTENCEPIECE))
def test_any_sentencepiece_model_is_repacked_or_refused(scratch, files):
    if header := repack_of(scratch, without_json(files)):
        assert len(header.metadata[gguf.Keys.Tokenizer.SCORES]) == CONFIG["vocab_size"]


NOTES = TokenizerNotes([AddedToken("</s>", 1, True, False, True)], [1], "", False, "never").dumps()


@pytest.mark.parser
@given(saved(json.loads(NOTES)))
@example(NOTES.replace("</s>", "").encode())
def test_any_notes_in_a_gguf_split_a_text_or_are_refused(content):
    if notes := read_or_refused(TokenizerNotes.loads, content.decode(errors="replace")):
        pieces = list(AddedTokens(notes).split("a</s> b", controls=True))
        assert 0 < len(pieces) <= 7

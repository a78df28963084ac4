"""What the llama.cpp loader's spec promises of a repack, against the file that is written."""

import gguf
import pytest

from loaders.engines.llama_cpp.spec import SPEC
from loaders.memory import Setup
from loaders.registry import Misfit
from modules.library.inspection import inspect_model
from tests.support.engines import repacked
from tests.support.models import AQLM, AWQ, EXL2, GPTQ, LLAMA_8B, described, machine
from tests.support.quantised import quantised
from tests.support.tiny import tiny_model

WIDE = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 1024}
MIXTURE = {"kind": "mixtral", "num_local_experts": 4}


def assess(facts, **chosen):
    return SPEC.assess(facts, machine(), chosen)


@pytest.mark.parametrize(
    ("settings", "format", "options", "kind"),
    [
        ({}, None, {}, "exact"),
        ({"tie_word_embeddings": True}, None, {"quantise": "8bit"}, "approximate"),
        (MIXTURE, None, {"quantise": "4bit"}, "approximate"),
        ({}, "gptq", {"group_size": 128}, "exact"),
        ({}, "gptq", {"bits": 3, "sym": False}, "exact"),
        ({}, "gptq", {"bits": 8}, "exact"),
        ({}, "gptq", {"bits": 8, "sym": False}, "approximate"),
        ({}, "gptq", {"act_order": True}, "approximate"),
        ({}, "gptq", {"act_order": True, "group_size": -1}, "exact"),
        (MIXTURE, "awq", {}, "exact"),
        ({}, "aqlm", {"codebooks": 1}, "approximate"),
    ],
)
def test_the_kind_and_the_size_are_as_planned(settings, format, options, kind, tmp_path):
    folder, chosen = tiny_model(tmp_path / "tiny", **WIDE | settings), options
    if format:
        folder, chosen = quantised(folder, tmp_path / "packed", format, **options), {}
    facts = inspect_model("tiny", folder).facts
    fit = assess(facts, **chosen)
    assert fit.repack == kind
    path = repacked(folder, tmp_path, exact=kind == "exact", **chosen)
    assert fit.repack_size == pytest.approx(path.stat().st_size, rel=0.03)
    weights = SPEC.footprint(facts, Setup(512, "f16", False, {**fit.defaults, **chosen})).weights
    written = sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors)
    assert weights.total == pytest.approx(written, rel=0.03)


@pytest.mark.parametrize(
    ("scheme", "chosen", "said"),
    [
        (None, {}, "the same weights"),
        (None, {"quantise": "4bit"}, "layers are rounded to 4 bits"),
        (AWQ, {}, "stays the same; the embeddings and the output layer are rounded"),
        (
            GPTQ | {"desc_act": True},
            {},
            "approximate, since no GGUF type holds weights in act-order",
        ),
        (GPTQ | {"group_size": 16}, {}, "groups of 16"),
        (EXL2, {}, "EXL2's weights"),
    ],
)
def test_the_reasons_say_what_is_rounded(scheme, chosen, said):
    assert said in " ".join(assess(described(LLAMA_8B, scheme), **chosen).reasons)


def test_settings_that_cannot_be_honoured_are_misfits(tiny_llama, tmp_path):
    ready_made = inspect_model("tiny", repacked(tiny_llama, tmp_path)).facts
    assert "GGUF file as it is" in assess(ready_made, quantise="8bit").reason
    assert "quantised already" in assess(described(LLAMA_8B, AQLM), quantise="8bit").reason
    assert "takes GGUF adapters" in assess(ready_made, lora="/adapters/peft").reason
    assert not isinstance(assess(ready_made, lora="/adapters/one.gguf"), Misfit)


def test_mistrals_window_limits_the_context():
    facts = described(LLAMA_8B | {"model_type": "mistral", "sliding_window": 4096})
    assert "context ends at 4096" in " ".join(assess(facts, ctx_size=4096).reasons)
    assert "only up to 4096" in assess(facts, ctx_size=4097).reason

"""Holds the planner's arithmetic to what the real libraries allocate."""

import json
import re
import sys

import numpy as np
import pytest
import torch
import transformers

from extensions.kv_cache_8bit.worker import cache_codec
from loaders.engines.llama_cpp.memory import footprint
from loaders.engines.transformers.devices import device_map
from loaders.memory import MIB, Setup, layer_cache
from loaders.protocol import Load
from loaders.runtime.engine import Run
from modules.library.facts import folder_facts
from modules.library.inspection import inspect_model
from tests.benchmarks.cache import cache_bytes
from tests.benchmarks.memory import estimate_and_peak
from tests.support.engines import open_engine, repacked
from tests.support.ggufs import windowed
from tests.support.tiny import TEXTS, tiny_model

LATENT = {"kv_lora_rank": 64, "qk_rope_head_dim": 32, "num_key_value_heads": 4, "q_lora_rank": 32}
DELTA_NET = {"num_hidden_layers": 4, "num_experts": 4, "num_experts_per_tok": 2, "head_dim": 32}
TINY = {
    "llama": {},
    "gpt2": {"num_key_value_heads": None},
    "gemma3_text": {"sliding_window": 8, "num_hidden_layers": 7, "head_dim": 64},
    "deepseek_v3": LATENT,
    "mamba": {},
    "qwen3_next": DELTA_NET | {"linear_num_value_heads": 4, "linear_num_key_heads": 2},
}


@pytest.mark.parametrize(
    "kind",
    """llama mixtral qwen3_moe qwen3_next gemma2 gemma3_text gpt2 gpt_oss deepseek_v3 glm4_moe
    mamba2 jamba""".split(),
)
def test_the_weights_are_counted_from_the_config(kind):
    config = transformers.AutoConfig.for_model(kind)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    facts = folder_facts(json.loads(config.to_json_string()), {}, {})
    assert facts.weights.total / 2 == pytest.approx(model.num_parameters(), rel=0.03)


@pytest.mark.parametrize("kind", TINY)
def test_each_kind_of_layer_holds_what_the_shape_says(kind, tmp_path):
    folder = tiny_model(tmp_path, kind, **TINY[kind])
    engine = open_engine("transformers", folder)
    engine.forward([Run(0, list(range(40)), 0)])
    for layer, held in zip(
        inspect_model("m", folder).facts.shape.layers, engine._caches[0].layers, strict=True
    ):
        if layer.state:
            states = [*held.conv_states.values(), *held.recurrent_states.values()]
            assert layer.state == pytest.approx(sum(each.numel() for each in states), rel=0.06)
        else:
            tokens = layer.window - 1 if layer.window else 40
            assert layer_cache(layer, tokens, "f16") == held.keys.nbytes + held.values.nbytes


@pytest.mark.parametrize("loader", ["llama.cpp", "transformers"])
def test_the_quantised_caches_are_really_smaller_and_stay_close(loader, small_model, tmp_path):
    path = repacked(small_model, tmp_path) if loader == "llama.cpp" else small_model
    sizes, odds = {}, {}
    for kind in ("f16", "q8", "q4"):
        engine = open_engine(loader, path, cache_type=kind)
        tokens = engine.encode(" ".join(TEXTS))
        odds[kind] = torch.tensor(engine.forward([Run(0, tokens, len(tokens))])[0]).log_softmax(-1)
        sizes[kind] = cache_bytes(engine)
    divergence = {
        k: (odds["f16"].exp() * (odds["f16"] - v)).sum(-1).mean() for k, v in odds.items()
    }
    assert sizes["q8"] / sizes["f16"] == pytest.approx(17 / 32, abs=0.01)
    assert sizes["q4"] / sizes["f16"] == pytest.approx(9 / 32, abs=0.01)
    assert 0 < divergence["q8"] < 0.003
    assert divergence["q8"] < divergence["q4"] < 0.3


@pytest.mark.parametrize("size", [1e-3, 1, 3e4])
@pytest.mark.parametrize(("kind", "error"), [("q8", 0.01), ("q4", 0.15)])
def test_a_quantised_cache_is_scaled_not_truncated(size, kind, error):
    states = size * torch.randn(1, 2, 5, 64, generator=torch.manual_seed(0))
    states[0, 0, 0] = 0
    codec = cache_codec(kind)
    restored = codec.unpack(codec.pack(states), torch.float32)
    assert (restored - states).norm() < error * states.norm()


@pytest.fixture(scope="module")
def windowed_gguf(tmp_path_factory):
    return windowed(tmp_path_factory.mktemp("gguf"))


@pytest.mark.parametrize(("cache_type", "flash"), [("f16", "on"), ("q8", "on"), ("q4", "off")])
def test_llama_cpp_allocates_the_cache_that_was_planned(windowed_gguf, cache_type, flash, capsys):
    settings = {"flash_attention": flash, "cpu_experts": 2, "batch_size": 128}
    open_engine("llama.cpp", windowed_gguf, 4000, cache_type=cache_type, settings=settings)
    allocated = sum(
        map(float, re.findall(r"KV buffer size = +([\d.]+) MiB", capsys.readouterr().err))
    )
    planned = footprint(
        inspect_model("m", windowed_gguf).facts, Setup(4000, cache_type, False, settings)
    )
    assert sum(planned.caches) / MIB == pytest.approx(allocated, abs=0.011)


@pytest.mark.parametrize(("length", "kept"), [(1990, 1990), (100, 0)])
def test_llama_cpp_rewinds_a_window_only_as_far_as_it_reaches(windowed_gguf, length, kept):
    engine, tokens = (
        open_engine("llama.cpp", windowed_gguf, 4096),
        [n * n % 251 for n in range(2000)],
    )

    def read(slot, start, end):
        for at in range(start, end, 100):
            (rows,) = engine.forward([Run(slot, tokens[at : min(at + 100, end)], 1)])
        return rows

    read(0, 0, 2000)
    assert engine.rewind(0, length) == kept
    np.testing.assert_allclose(read(0, kept, length + 1), read(1, 0, length + 1), atol=0.05)


def test_transformers_gets_a_place_for_every_tensor_of_a_split_model(tiny_llama):
    config = transformers.AutoConfig.from_pretrained(tiny_llama, num_hidden_layers=12)
    places = device_map(config, Load("", "", 16, 1, cpu_layers=2, gpu_layers=(4, 6)))
    for name in transformers.AutoModelForCausalLM.from_config(config).state_dict():
        (place,) = (
            place for module, place in places.items() if f"{name}.".startswith(f"{module}.")
        )
        layer = re.search(r"layers\.(\d+)", name)
        assert place == ((["cpu"] * 2 + [0] * 4 + [1] * 6)[int(layer[1])] if layer else 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("loader", ["llama.cpp", "transformers"])
def test_the_estimate_is_near_the_workers_peak(loader, small_model):
    options = {"loader": loader, "ctx_size": 512, "threads": 1, "gpu_layers": 0}
    estimate, peak = estimate_and_peak(small_model, options)
    assert estimate == pytest.approx(peak, rel=0.15)

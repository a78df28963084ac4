"""What the contract leaves open: who is batched, at what cost, and that it is the same model."""

import re

import numpy as np
import pytest
import torch
import transformers

from loaders.engines.transformers import attention, buffers, cpu_linear
from loaders.engines.transformers.engine import engine_for
from loaders.engines.transformers.memory import SPARE_SHARE, STEP
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.protocol import Load
from loaders.runtime.engine import Run
from tests.support.engines import open_engine
from tests.support.tiny import ATTENTION, SHAPE, VOCABULARY_SIZE

TOKENS = list(range(30, 110))
LATENT = {"kv_lora_rank": 64, "qk_rope_head_dim": 32, "num_key_value_heads": 4, "q_lora_rank": 32}
FULL = {"layer_types": ["full_attention"] * 2, "head_dim": 32}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16}
needs_fbgemm = pytest.mark.skipif(not cpu_linear._gains(torch.float32), reason="it is for x86")


def build(kind="llama", **config):
    special = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    settings = SHAPE | ATTENTION | special | {"vocab_size": VOCABULARY_SIZE} | config
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="module")
def serve(tiny_llama):
    tokenizer = Tokenizer(tiny_llama)
    return lambda model, **plan: engine_for(model, tokenizer, Load("", "", 2048, 1, **plan))


def plain_logits(model):
    with torch.inference_mode():
        return model(torch.tensor([TOKENS])).logits[0].float().numpy()


def mixed_logits(engine):
    """A first chunk, one token, a few and a later chunk, each beside another run."""
    cuts = (0, 30), (30, 31), (31, 36), (36, 80)
    batches = ([Run(1, TOKENS[: b - a + 2], 1), Run(0, TOKENS[a:b], b - a)] for a, b in cuts)
    return np.concatenate([engine.forward(runs)[1] for runs in batches])


def distance(rows, expected):
    return np.abs(rows - expected).mean(axis=1).max() / expected.std()


@pytest.mark.parametrize(
    ("kind", "config", "cause"),
    [
        ("llama", {}, None),
        ("llama", {"num_key_value_heads": 1}, None),
        ("qwen3", {}, None),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, None),
        ("mixtral", {"num_local_experts": 2, "num_experts_per_tok": 2}, None),
        ("mistral", {"sliding_window": 40}, "sliding window"),
        ("bloom", {}, "cannot be replaced"),  # ALiBi
        ("gemma2", FULL, "softcap|cannot be replaced"),
        ("gpt_oss", FULL | {"num_local_experts": 4}, "s_aux|cannot be replaced"),
        ("deepseek_v3", LATENT, "other keys or values"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "RoPE"),
        ("phi3", {"rope_parameters": LONG_ROPE}, "RoPE"),
    ],
)
def test_only_plain_attention_is_batched_and_all_are_right(serve, capsys, kind, config, cause):
    model = build(kind, **config)
    expected, engine = plain_logits(model), serve(model)
    assert engine.info.can_batch == (cause is None)
    assert not cause or re.search(cause, capsys.readouterr().err)
    assert distance(mixed_logits(engine), expected) < 0.005


def test_the_trial_catches_a_model_that_mixes_tokens_outside_attention(serve, capsys):
    model = build()
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output.cumsum(1))
    expected, engine = plain_logits(model), serve(model)
    assert not engine.info.can_batch
    assert "other logits" in capsys.readouterr().err
    assert distance(engine.forward([Run(0, TOKENS, 80)])[0], expected) < 0.005


@pytest.mark.parametrize("broken", ["none", "one token", "a few", "first chunk", "later chunk"])
def test_on_a_gpu_the_trial_catches_a_kernel_that_fails_at_one_shape(serve, monkeypatch, broken):
    attend = attention.Batch._attend_to_slot

    def faulty(self, query, keys, *others):
        tokens, length = query.shape[2], keys.shape[2]
        if tokens <= attention.FEW_TOKENS:
            shape = "one token" if tokens == 1 else "a few"
        else:
            shape = "first chunk" if tokens == length else "later chunk"
        output = attend(self, query, keys, *others)
        return output.flip(1) if shape == broken else output

    monkeypatch.setattr(attention.Batch, "_attend_to_slot", faulty)
    assert serve(build(), gpu_layers=(2,)).info.can_batch == (broken == "none")


@pytest.mark.parametrize("option", [{"softcap": 50.0}, {"s_aux": torch.zeros(4)}, {"novel": 1}])
def test_an_option_that_a_short_trial_would_not_feel_is_refused(serve, option):
    model = build()

    def add_option(_, args, given):
        return args, given | option if "batch" in given else given

    model.model.layers[1].self_attn.register_forward_pre_hook(add_option, with_kwargs=True)
    assert not serve(model).info.can_batch


def test_runs_share_one_forward_and_only_wanted_rows_reach_the_output_layer(serve):
    model, seen = build(), []
    engine = serve(model)
    for module in (model.model.layers[0].mlp, model.lm_head):
        module.register_forward_pre_hook(lambda _, args: seen.append(args[0].shape[1]))
    rows = engine.forward([Run(0, [5], 1), Run(3, TOKENS, 0), Run(1, TOKENS[:4], 4)])
    assert (seen, [len(each) for each in rows]) == ([85, 5], [1, 0, 4])


def test_a_cache_is_seldom_copied_and_gives_back_its_memory():
    cache, token = buffers.SlotCache([torch.empty(1, 1, 0, 1)] * 2), torch.ones(1, 1, 1, 1)

    def room():
        return cache.layers[0].keys.untyped_storage().nbytes() // 4

    rooms = []
    for length in range(1, 2000):
        cache.write(0, *[token.repeat(1, 1, 5, 1) * length] * 2)  # with four wrong guesses
        cache.length += 5
        rooms.append(room())
        cache.cut(length)
        rooms.append(room())
        assert room() <= length * (1 + SPARE_SHARE) + 2 * STEP  # as the estimate has it
    assert rooms == sorted(rooms)
    assert len(set(rooms)) < 80
    cache.cut(100)
    assert (room(), cache.layers[0].values.flatten().tolist()) == (112, list(range(1, 101)))
    cache.cut(0)
    assert room() == 0


@pytest.mark.parametrize(
    ("dtype", "cache_type"), [("float32", "f16"), ("bfloat16", "f16"), ("float32", "q8")]
)
def test_the_bits_do_not_depend_on_a_buffers_size(tiny_llama, dtype, cache_type):
    engine = open_engine(
        "transformers", tiny_llama, cache_type=cache_type, settings={"dtype": dtype}
    )

    def continued():
        runs = Run(0, [7], 1), Run(0, TOKENS[:3], 3), Run(0, TOKENS[:20], 20)
        return np.concatenate([engine.forward([run])[0] for run in runs])

    engine.forward([Run(0, TOKENS[:20], 0)])
    saved, cold = engine.save(0), continued()
    engine.rewind(0, 20)
    assert engine._caches[0]._buffers[0].shape[2] == 48  # and it was 32
    assert np.array_equal(continued(), cold)
    assert engine.restore(0, saved, 20)
    assert np.array_equal(continued(), cold)


def test_a_cache_of_another_type_and_the_same_size_is_not_restored(tiny_llama):
    first, second = (
        open_engine("transformers", tiny_llama, settings={"dtype": dtype})
        for dtype in ("float16", "bfloat16")
    )
    for engine in (first, second):
        engine.forward([Run(0, TOKENS, 0)])
    assert len(first.save(0)) == len(second.save(0))
    assert not second.restore(0, first.save(0), len(TOKENS))


@needs_fbgemm
@pytest.mark.parametrize(
    ("stored", "size", "is_packed"),
    [
        (torch.bfloat16, 0.02, True),
        (torch.float16, 1e-5, True),
        (torch.bfloat16, 1e-6, False),
        (torch.bfloat16, 1e5, False),
        (torch.float32, 0.02, False),
    ],
)
def test_weights_are_kept_in_16_bits_only_where_that_loses_nothing(stored, size, is_packed):
    torch.manual_seed(0)
    plain = torch.nn.Linear(70, 50).requires_grad_(False)
    plain.weight.normal_(0, size).copy_(plain.weight.to(stored))
    plain.bias.normal_(0, size)
    layer = cpu_linear.CpuLinear(plain)
    layer.pack()
    assert (layer._packed is not None) == is_packed
    for _ in ("as it was made", "after a model has read its weight"):
        for shape in [(), (0,), (1, 1), (1, 4), (2, 40)]:
            rows = torch.randn(*shape, 70)
            torch.testing.assert_close(layer(rows), plain(rows), rtol=0, atol=1e-4 * size)
        torch.testing.assert_close(layer.weight, plain.weight, rtol=0, atol=1e-5 * size)


@needs_fbgemm
def test_packing_keeps_every_bfloat16_but_the_last_bits_of_the_tiniest():
    every = torch.arange(2**16).short().view(torch.bfloat16).float()
    every = every[every.abs() < 2**16]
    plain = torch.nn.Linear(1, len(every), bias=False).requires_grad_(False)
    plain.weight.copy_(every[:, None])
    layer = cpu_linear.CpuLinear(plain)
    assert layer.pack()
    lost = (layer(torch.ones(1, 1))[0] - every).abs()
    assert (lost[every.abs() >= 2**-17].max(), lost.max()) == (0, 2**-25)


@needs_fbgemm
@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize(
    ("vocabulary", "dtype", "is_packed"),
    [(512, torch.float32, True), (8192, torch.float32, False), (512, torch.bfloat16, False)],
)
def test_the_output_layer_is_packed_only_in_memory_that_the_others_freed(
    serve, monkeypatch, is_tied, vocabulary, dtype, is_packed
):
    monkeypatch.setattr(cpu_linear, "SMALLEST", 1)
    monkeypatch.setattr(cpu_linear, "_gains", lambda _: True)
    model = build(tie_word_embeddings=is_tied, vocab_size=vocabulary).bfloat16().to(dtype)
    expected = plain_logits(model)
    cpu_linear.speed_up_linears(model, lambda *_: None)
    tolerance = 0.005 if dtype == torch.float32 else 0.1
    assert distance(mixed_logits(serve(model)), expected) < tolerance
    assert model.model.layers[0].mlp.up_proj._packed is not None
    assert (model.lm_head._packed is not None) == is_packed
    # Mamba, for one, asks for this weight, and must not be given a second copy.
    assert model.lm_head.weight.is_set_to(model.model.embed_tokens.weight) == is_tied

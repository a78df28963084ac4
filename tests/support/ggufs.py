"""Toy GGUF models with random weights, one for each kind of cache that llama.cpp has."""

import numpy as np

from tests.support.models import write_gguf

WIDTH = 64
SIZES = {"embedding_length": WIDTH, "feed_forward_length": WIDTH, "attention.head_count": 1}
NORMS = dict.fromkeys("attn_norm.weight ffn_norm.weight".split(), (WIDTH,))
HEAD_NORMS = dict.fromkeys("attn_q_norm.weight attn_k_norm.weight".split(), (WIDTH,))
ATTENTION = {f"attn_{name}.weight": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
FEED_FORWARD = {f"ffn_{name}.weight": (WIDTH, WIDTH) for name in ("gate", "up", "down")}


def plain(folder):
    return _write(folder, "llama", [NORMS | ATTENTION | FEED_FORWARD] * 2, {})


def windowed(folder):
    """A Gemma 3 of six layers, five of which look back 16 tokens."""
    after = dict.fromkeys("post_attention_norm.weight post_ffw_norm.weight".split(), (WIDTH,))
    layer = NORMS | after | HEAD_NORMS | ATTENTION | FEED_FORWARD
    return _write(folder, "gemma3", [layer] * 6, {"attention.sliding_window": 16})


def recurrent(folder):
    """A Mamba."""
    inner, state, rank, kernel = 2 * WIDTH, 16, 4, 4
    layer = {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (2 * inner, WIDTH),
        "ssm_conv1d.weight": (inner, kernel),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (rank + 2 * state, inner),
        "ssm_dt.weight": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
        "ssm_out.weight": (WIDTH, inner),
    }
    sizes = {"ssm.inner_size": inner, "ssm.state_size": state, "attention.head_count": 0}
    sizes |= {"ssm.time_step_rank": rank, "ssm.conv_kernel": kernel}
    return _write(folder, "mamba", [layer] * 2, sizes)


def hybrid(folder):
    """An LFM2, with a convolution in one layer and attention in the other."""
    convolution = {
        "shortconv.conv.weight": (WIDTH, 3),
        "shortconv.in_proj.weight": (3 * WIDTH, WIDTH),
        "shortconv.out_proj.weight": (WIDTH, WIDTH),
    }
    layers = [NORMS | FEED_FORWARD | part for part in (convolution, HEAD_NORMS | ATTENTION)]
    sizes = {"shortconv.l_cache": 3, "attention.head_count_kv": [0, 1]}
    return _write(folder, "lfm2", layers, sizes, last_norm="token_embd_norm")


def _write(folder, architecture, layers, sizes, last_norm="output_norm"):
    random = np.random.default_rng(0)
    shapes = {"token_embd.weight": (256, WIDTH), f"{last_norm}.weight": (WIDTH,)}
    for index, layer in enumerate(layers):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    tensors = {}
    for name, shape in shapes.items():
        values = random.normal(size=shape) * 0.2 + (len(shape) == 1)
        tensors[name] = (-abs(values) if name.endswith("ssm_a") else values).astype("f4")  # decays
    sizes = SIZES | sizes | {"block_count": len(layers), "attention.layer_norm_rms_epsilon": 1e-6}
    keys = {f"{{}}.{key}": value for key, value in sizes.items()}
    keys["tokenizer.ggml.model"] = "llama"
    tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    return write_gguf(folder / f"{architecture}.gguf", architecture, keys, tensors, tokens)

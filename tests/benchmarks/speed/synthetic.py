"""Writes a Llama of about 3B random weights, straight to Q4_0.

The embedding outweighs what the layers add to it, and the output layer is unrelated to it. So each
token leads to another as a random map would, shaken by the context, and replies seldom loop.
"""

import gguf
import numpy as np

WIDTH, LAYERS, HEADS, KV_HEADS, FEED_FORWARD, CONTEXT = 3072, 28, 24, 8, 8192, 8192
BLOCK, BLOCK_BYTES = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType.Q4_0]
CODE_DEVIATION = 4.6  # of the codes, from -8 to 7


def write_synthetic(path, tokenizer_from):
    """`tokenizer_from` is a GGUF file."""
    writer, fields = gguf.GGUFWriter(path, "llama"), gguf.GGUFReader(tokenizer_from).fields
    for name, field in fields.items():
        if name.startswith("tokenizer."):
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    vocabulary, dice = len(fields["tokenizer.ggml.tokens"].data), np.random.default_rng(0)
    for name, (rows, columns, deviation) in _matrices(vocabulary).items():
        blocks = _random_blocks(dice, rows, columns, deviation)
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    norms = (f"blk.{layer}.{part}_norm" for layer in range(LAYERS) for part in ("attn", "ffn"))
    for name in (*norms, "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _matrices(vocabulary):
    """Rows, columns and the weights' deviation."""
    keys, level = WIDTH // HEADS * KV_HEADS, WIDTH**-0.5
    layer = {
        "attn_q": (WIDTH, WIDTH, level),
        "attn_k": (keys, WIDTH, level),
        "attn_v": (keys, WIDTH, level),
        "attn_output": (WIDTH, WIDTH, level / 4),
        "ffn_gate": (FEED_FORWARD, WIDTH, level),
        "ffn_up": (FEED_FORWARD, WIDTH, level),
        "ffn_down": (WIDTH, FEED_FORWARD, FEED_FORWARD**-0.5 / 4),
    }
    layers = {f"blk.{n}.{name}": each for n in range(LAYERS) for name, each in layer.items()}
    # Logits with a deviation of 5 leave top-p a few dozen tokens, as a real model's do.
    return {
        "token_embd": (vocabulary, WIDTH, 1),
        **layers,
        "output": (vocabulary, WIDTH, 5 * level),
    }


def _random_blocks(dice, rows, columns, deviation):
    """A block is a float16 scale and 32 codes. A scale's sign is random, so the mean is 0."""
    count = rows * columns // BLOCK
    blocks = dice.integers(0, 2**16, (count, BLOCK_BYTES // 2), np.uint16)
    scale = np.float16(deviation / CODE_DEVIATION).view(np.uint16)
    blocks[:, 0] = blocks[:, 0] & 0x8000 | scale
    return blocks.view(np.uint8).reshape(rows, -1)

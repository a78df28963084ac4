"""Models and machines that exist only as descriptions and headers."""

import json
import math
import struct

import gguf
import numpy as np

from loaders.hardware import Gpu, Hardware
from modules.library.facts import folder_facts


def llama_config(width, layers, heads, kv_heads, feed_forward, vocabulary, context, **others):
    return {
        "model_type": "llama",
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": feed_forward,
        "vocab_size": vocabulary,
        "max_position_embeddings": context,
        "tie_word_embeddings": False,
        "torch_dtype": "float16",
    } | others


LLAMA_8B = llama_config(4096, 32, 32, 8, 14336, 128256, 8192, torch_dtype="bfloat16")
SOLAR_10B = llama_config(4096, 48, 32, 8, 14336, 32000, 4096)
LLAMA_13B = llama_config(5120, 40, 40, 40, 13824, 32000, 4096)
QWEN_32B = llama_config(5120, 64, 40, 8, 27648, 152064, 32768, model_type="qwen2")
LLAMA_70B = llama_config(8192, 80, 64, 8, 28672, 128256, 8192)
MIXTRAL = llama_config(
    4096, 32, 32, 8, 14336, 32000, 32768, model_type="mixtral", num_local_experts=8
)

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "GEMM"}
EXL2 = {"quant_method": "exl2", "bits": 4.25}
EXL3 = {"quant_method": "exl3", "bits": 4.0}
AQLM = {"quant_method": "aqlm", "num_codebooks": 1, "nbits_per_codebook": 16, "in_group_size": 8}

CARDS = {
    "RTX 3090": ("nvidia", "8.6", 24),
    "RTX 3070": ("nvidia", "8.6", 8),
    "RTX 5090": ("nvidia", "12.0", 32),
    "RTX 2080 Ti": ("nvidia", "7.5", 11),
    "GTX 1660": ("nvidia", "7.5", 6),
    "GTX 1080 Ti": ("nvidia", "6.1", 11),
    "Tesla P40": ("nvidia", "6.1", 24),
    "Tesla P100": ("nvidia", "6.0", 16),
    "Tesla K80": ("nvidia", "3.7", 12),
    "MI50": ("amd", "gfx906", 32),
    "MI100": ("amd", "gfx908", 32),
    "MI210": ("amd", "gfx90a", 64),
    "RX 7900": ("amd", "gfx1100", 24),
    "M2": ("apple", "m2", 21),
    "Arc A770": ("intel", "xe", 16),
}


def described(config, quantisation=None):
    return folder_facts(config | {"quantization_config": quantisation}, {}, {})


def machine(*cards, ram_gib=64, **others):
    gpus = []
    for index, name in enumerate(cards):
        vendor, arch, gib = CARDS[name]
        gpus.append(Gpu(vendor, name, arch, gib * 1024, gib * 1024, str(index)))
    ram = int(ram_gib * 1024)
    return Hardware(
        **{"os": "linux", "cpu_features": ("avx2",)} | others,
        cpu_cores=8,
        ram_mib=ram,
        free_ram_mib=ram,
        gpus=tuple(gpus),
    )


def safetensors_bytes(tensors):
    """`tensors` maps names to (dtype, *shape). The values are all zero."""
    table, end = {}, 0
    for name, (dtype, *shape) in tensors.items():
        size = math.prod(shape) * int(dtype.lstrip("BFIU").partition("_")[0]) // 8
        table[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    return with_header(table) + bytes(end)


def with_header(table):
    header = json.dumps(table).encode()
    return struct.pack("<Q", len(header)) + header


def write_gguf(path, architecture="llama", keys=None, tensors="abc", tokens=("a", "b"), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in ({"{}.context_length": 4096} | (keys or {})).items():
        kind = {int: "uint32", float: "float32", str: "string", bool: "bool", list: "array"}
        getattr(writer, f"add_{kind[type(value)]}")(key.format(architecture), value)
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    if not isinstance(tensors, dict):
        tensors = dict.fromkeys(tensors, np.ones((4, 8), np.float32))
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

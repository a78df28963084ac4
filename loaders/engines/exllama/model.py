"""Loads a 4-bit GPTQ Llama with ExLlama v1, onto the planned GPUs."""

import safetensors
import torch
from cuda_ext import ext_rms_norm  # type: ignore[import-not-found]
from model import ExLlama, ExLlamaCache, ExLlamaConfig  # type: ignore[import-not-found]

from loaders.engines.exl_checkpoint import Checkpoint, is_gptq_v2
from loaders.engines.exl_config import ModelConfig, planned_gpus, refuse_any, unsupported
from loaders.memory import BATCH_LIMIT
from loaders.protocol import Load

EMBEDDING = "model.embed_tokens.weight"


class Model:
    def __init__(self, request: Load) -> None:
        stated = ModelConfig(request)
        checkpoint, config = Checkpoint(stated.folder), _read_config(stated, request)
        _refuse_misreading(stated, config, checkpoint)
        _check_tensors(checkpoint, config)
        config.model_path = [str(file) for file in checkpoint.files]
        *layers, last = (f"cuda:{gpu}" for gpu in planned_gpus(request, config.num_hidden_layers))
        config.device_map.layers = layers
        config.device_map.norm = config.device_map.lm_head = last
        # It zeroes the pad token's embedding, which may be a real token's, or with None every one.
        config.pad_token_id = 0
        self._model = ExLlama(config)
        with safetensors.safe_open(checkpoint.places[EMBEDDING], "pt") as file:
            self._model.embed_tokens.weight.data[:1] = file.get_slice(EMBEDDING)[:1]
        self.cache = ExLlamaCache(self._model)
        self.vocabulary_size = int(config.vocab_size)

    def forward(self, ids: torch.Tensor, *, logits: bool, last_only: bool) -> torch.Tensor:
        rows: torch.Tensor = self._model.forward(
            ids, self.cache, last_id_only=last_only, preprocess_only=not logits
        )
        return rows


def _read_config(stated: ModelConfig, request: Load) -> ExLlamaConfig:
    stated.settle_rope()
    usual = {"initializer_range": 0.02, "rms_norm_eps": 1e-6}
    stated.values = usual | {k: v for k, v in stated.values.items() if v is not None}
    with stated.staged() as folder:
        config = ExLlamaConfig(str(folder / "config.json"))
    config.max_seq_len, config.max_input_len = request.ctx_size, BATCH_LIMIT
    if stated.rope["rope_type"] == "linear":
        config.compress_pos_emb = stated.rope["factor"]
    # As its makers set them: these kernels' half2 forms are wrong on some AMD cards.
    is_amd = bool(torch.version.hip)
    config.rmsnorm_no_half2 = config.rope_no_half2 = is_amd
    config.matmul_no_half2 = config.silu_no_half2 = is_amd
    return config


def _refuse_misreading(stated: ModelConfig, config: ExLlamaConfig, checkpoint: Checkpoint) -> None:
    text, gptq = stated.text, checkpoint.gptq
    windows = map(stated.window, range(config.num_hidden_layers))
    # Early quantisers gave every projection a bias of zeros.
    biases = (name for name in checkpoint.places if name.endswith(".bias"))
    refuse_any(
        {
            f"{stated.kind} architecture": stated.kind not in ("llama", "mistral"),
            f"{gptq.get('bits')}-bit weights": int(gptq.get("bits", 4)) != 4,
            "gptq_v2 zero points": is_gptq_v2(gptq),
            "biases": any(checkpoint.read(name).any() for name in biases),
            "RoPE scaling": stated.rope["rope_type"] not in ("default", "linear"),
            "partial_rotary_factor": text.get("partial_rotary_factor") not in (None, 1),
            "sliding attention window": any(0 < size < config.max_seq_len for size in windows),
            "head size": text.get("head_dim") not in (None, config.head_dim),
            f"{text.get('hidden_act')} activation": text.get("hidden_act") not in (None, "silu"),
            "tied embeddings": text.get("tie_word_embeddings")
            and "lm_head.weight" not in checkpoint,
            "quantised output layer": "lm_head.qweight" in checkpoint,
        }
    )


def _check_tensors(checkpoint: Checkpoint, config: ExLlamaConfig) -> None:
    width, inner = config.hidden_size, config.intermediate_size
    keys = config.num_key_value_heads * config.head_dim
    projections = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (width, keys),
        "self_attn.v_proj": (width, keys),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (width, inner),
        "mlp.up_proj": (width, inner),
        "mlp.down_proj": (inner, width),
    }
    for name in (EMBEDDING, "lm_head.weight"):
        checkpoint.expect(name, (config.vocab_size, width))
    checkpoint.expect("model.norm.weight", (width,))
    for layer in (f"model.layers.{index}" for index in range(config.num_hidden_layers)):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            checkpoint.expect(f"{layer}.{norm}.weight", (width,))
        for name, (inputs, outputs) in projections.items():
            stem = f"{layer}.{name}"
            refuse_any({f"unquantised {stem}": f"{stem}.weight" in checkpoint})
            groups = checkpoint.expect_gptq(stem, inputs, outputs)
            if groups and inputs % (32 * groups):  # it takes them to be equal, and steps by 32
                raise unsupported(f"group size, in {stem},")
    checkpoint.finish()


def normalised(rows: torch.Tensor) -> torch.Tensor:
    result: torch.Tensor = ext_rms_norm(rows, torch.ones_like(rows[0]), 1e-6)
    return result

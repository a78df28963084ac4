"""Gives ExLlamaV2 a config, mends what it misreads, and refuses what cannot be mended."""

import copy
import math

import torch
from exllamav2.architecture import RopeStyle
from exllamav2.config import ExLlamaV2Config
from exllamav2.device import ExLlamaV2DeviceContext
from exllamav2.model import ExLlamaV2
from exllamav2.rope import get_rope_params

from loaders.engines.exl_checkpoint import is_gptq_v2
from loaders.engines.exl_config import ModelConfig, refuse_any
from loaders.engines.exllamav2.attention import attention_layers
from loaders.memory import BATCH_LIMIT
from loaders.model_folder import quantisation_settings
from loaders.protocol import Load

ROPE_TYPES = ("default", "linear", "llama3", "yarn", "longrope", "su", "mrope")
# Keys that change the maths, and the only values of them that the library computes.
FIXED = {
    "norm_topk_prob": True,
    "mlp_only_layers": [],
    "decoder_sparse_step": 1,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
    "multi_query": True,
    "rope_local_base_freq": 10_000,
}
FIXED_IN_ROPE = {
    "beta_fast": 32,
    "beta_slow": 1,
    "truncate": True,
    "attention_factor": None,
    "mscale": None,
    "llama_4_scaling_beta": None,
}


def read_config(stated: ModelConfig, request: Load) -> ExLlamaV2Config:
    _restate(stated)
    _refuse_unread_keys(stated)
    config = ExLlamaV2Config()
    with stated.staged() as folder:
        config.model_dir = str(folder)
        config.prepare(no_tensors=True)
    computed = config.arch.lm.mlp_act_func
    activation = stated.text.get("hidden_activation") or stated.text.get("hidden_act") or computed
    refuse_any(
        {
            # It would go on as if the model were a Llama.
            f"{config.architecture} architecture": config.arch.arch_string != config.architecture,
            f"{activation} activation": not activation.startswith(computed),
            f"positions beyond {config.max_seq_len}": config.arch.lm.keys["learned_pos_emb"]
            and request.ctx_size > config.max_seq_len,
        }
    )
    config.max_seq_len, config.max_input_len = request.ctx_size, BATCH_LIMIT
    config.no_flash_attn = config.no_xformers = True  # see attention.py
    config.checkpoint_offset_qzeros = is_gptq_v2(quantisation_settings(stated.folder))
    if stated.kind.startswith("qwen3"):
        config.arch.lm.headnorm = "rmsnorm"  # it would subtract each head's mean
    return config


def _restate(stated: ModelConfig) -> None:
    text = stated.text
    if local := (text.get("rope_parameters") or {}).get("sliding_attention"):
        text["rope_local_base_freq"] = local.get("rope_theta")
    stated.settle_rope()
    original = "original_max_position_embeddings"  # it looks in both places, by kind of scaling
    usual = text.get(original) or text.get("max_position_embeddings")
    stated.values[original] = text["rope_scaling"].setdefault(original, usual)
    if "norm_epsilon" in text:  # StarCoder2's name for it
        text["layer_norm_epsilon"] = text["norm_epsilon"]
    if kinds := text.get("layer_types"):  # it knows windows only as a repeating pattern
        period = [*kinds, "full_attention"].index("full_attention") + 1
        stated.values["sliding_window_pattern"] = period
    if stated.kind == "qwen3_moe":
        text.setdefault("norm_topk_prob", False)


def _refuse_unread_keys(stated: ModelConfig) -> None:
    rope, gptq = stated.rope, quantisation_settings(stated.folder)
    bits = gptq.get("bits", 4) if gptq.get("quant_method", "gptq") == "gptq" else 4
    refuse_any(
        {
            f"{rope['rope_type']} RoPE scaling": rope["rope_type"] not in ROPE_TYPES,
            f"{bits}-bit GPTQ weights": int(bits) != 4,
        }
    )
    for values, fixed in ((stated.text, FIXED), (rope, FIXED_IN_ROPE)):
        refuse_any({key: values.get(key) not in (None, only) for key, only in fixed.items()})


@torch.inference_mode()
def mend_rope(model: ExLlamaV2, stated: ModelConfig) -> None:
    """Changes the tables of sines and cosines that loading has made on each GPU."""
    gpus = range(len(model.device_context))
    contexts = [model.get_device_context(gpu, scratch=False) for gpu in gpus]
    if model.config.alt_rope_method in ("yarn", "su"):
        _scale_as_trained(contexts, model.config, stated)
    if stated.kind == "cohere2":  # its layers without a window have no positions
        for context in contexts:
            context.sin.append(torch.zeros_like(context.sin[0]))
            context.cos.append(torch.ones_like(context.cos[0]))
        for layer in attention_layers(model):
            layer.rope_index = int(not layer.sliding_window)


def _scale_as_trained(
    contexts: list[ExLlamaV2DeviceContext], config: ExLlamaV2Config, stated: ModelConfig
) -> None:
    """It derives YaRN and LongRoPE from the context that is set, not the one trained for."""
    refuse_any({"RoPE scaling": config.arch.lm.rope_style != RopeStyle.NEOX})
    trained, original = copy.copy(config), stated.rope["original_max_position_embeddings"]
    if config.alt_rope_method == "yarn":
        trained.max_seq_len, trained.yarn_rope_original_max_position_embeddings = original, 0
    frequencies, scale = get_rope_params("cpu", trained, config.rotary_embedding_base)
    if config.alt_rope_method == "su":
        stretch = stated.rope.get("factor") or stated.text["max_position_embeddings"] / original
        scale = math.sqrt(1 + math.log(max(stretch, 1)) / math.log(original))
    angles = torch.outer(torch.arange(config.max_seq_len).float(), frequencies).repeat(1, 1, 1, 2)
    for context in contexts:
        context.sin[0].copy_(angles.sin() * scale)
        context.cos[0].copy_(angles.cos() * scale)

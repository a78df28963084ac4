"""Tells how a folder's weights are quantised. The tensors overrule what its JSON says."""

import dataclasses
import math
from typing import Any

from loaders.facts import Quantisation
from modules.library.config import Config, number

Tensors = dict[str, Any]  # a safetensors header: each name's dtype, shape and data_offsets

# The last part of a tensor's name -> the format that has it. The first that is present wins.
MARKERS = {
    "trellis": "exl3",
    "q_weight": "exl2",
    "Qidxs": "quip",
    "W_q": "hqq",
    "codebooks": "aqlm",
    "weight_packed": "compressed-tensors",
    "absmax": "bitsandbytes",
    "SCB": "bitsandbytes",
    "qweight": "gptq",
    "scales": "mlx",
}
ALWAYS_MARKED = ("gptq", "awq", "exl2", "exl3", "hqq", "aqlm")
RENAMED = {"fbgemm_fp8": "fp8", "auto-round": "gptq"}


def read_format(
    config: Config, side_files: dict[str, dict[str, Any]], tensors: Tensors
) -> tuple[str, Quantisation | None]:
    declared, settings = _declared(config, side_files)
    endings = {name.rpartition(".")[2]: name for name in tensors}
    found = next((format_ for marker, format_ in MARKERS.items() if marker in endings), None)
    if found == "gptq":
        stem = endings["qweight"].removesuffix("qweight")
        return _integer_format(stem, tensors, declared, settings)
    # A model that was unpacked and saved again often keeps its old settings.
    is_stale = declared in ALWAYS_MARKED and any(n.endswith("_proj.weight") for n in tensors)
    if not found and (is_stale or not declared):
        is_fp8 = any(str(entry.get("dtype")).startswith("F8") for entry in tensors.values())
        return ("fp8", Quantisation(8)) if is_fp8 else ("safetensors", None)
    if found == "mlx" and declared:
        found = declared  # other formats have scales too
    format_ = found or declared
    if format_ == "bitsandbytes" and found:
        settings = {"load_in_8bit": "SCB" in endings}
    if found == "aqlm" and len(shape := tensors[endings["codebooks"]].get("shape", ())) == 4:
        books, size, high, wide = shape
        settings = {"num_codebooks": books, "nbits_per_codebook": size.bit_length() - 1}
        settings |= {"out_group_size": high, "in_group_size": wide}
    return format_, _scheme(format_, Config(settings))


def _declared(config: Config, side_files: dict[str, dict[str, Any]]) -> tuple[str, dict[str, Any]]:
    if config.section("quip_params"):
        return "quip", config.section("quip_params")
    if config.section("quantization"):
        return "mlx", config.section("quantization")
    for settings in (config.section("quantization_config"), *side_files.values()):
        method = str(settings.get("quant_method") or "").lower()
        if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
            method = "bitsandbytes"
        elif not method and ("w_bit" in settings or "zero_point" in settings):
            method = "awq"
        elif not method and "bits" in settings:
            method = "gptq"
        if method:
            return RENAMED.get(method, method), settings
    return "", {}


def _scheme(format_: str, settings: Config) -> Quantisation:
    size, get = settings.size, settings.get
    match format_:
        case "aqlm":
            books, code_bits = size("num_codebooks") or 1, size("nbits_per_codebook") or 16
            group = (size("in_group_size") or 8) * (size("out_group_size") or 1)
            return Quantisation(books * code_bits / group, packing=f"{books}x{code_bits}")
        case "bitsandbytes":
            return Quantisation(8) if get("load_in_8bit") else Quantisation(4, 40)  # 4.5 bits
        case "compressed-tensors":
            groups = settings.section("config_groups")
            first = Config(groups).section(next(iter(groups), ""))
            weights = Config(Config(first).section("weights"))
            return Quantisation(weights.size("num_bits") or 8, weights.size("group_size") or -1)
        case "hqq":
            weights = Config(
                Config(settings.section("quant_config")).section("weight_quant_params")
            )
            return Quantisation(weights.size("nbits") or 4, weights.size("group_size") or 64)
        case "quip":
            return Quantisation(next((n for n in (3, 4) if f"{n}B" in str(get("codebook"))), 2))
        case "fp8":
            return Quantisation(8)
    stated = number(get("bits", get("w_bit")))
    packing = str(get("checkpoint_format") or get("format") or "gptq")
    return Quantisation(
        bits=stated if 1 <= stated <= 16 else 4,
        group_size=size("group_size") or size("q_group_size") or -1,
        act_order=bool(get("desc_act")),
        symmetric=not get("zero_point", True) if format_ == "awq" else bool(get("sym", True)),
        packing={
            "gptq": "marlin" if get("is_marlin_format") else packing.lower(),
            "awq": str(get("version", "gemm")).lower(),
        }.get(format_, ""),
    )


def _integer_format(
    stem: str, tensors: Tensors, declared: str, settings: dict[str, Any]
) -> tuple[str, Quantisation]:
    """GPTQ and AWQ give their tensors the same names, and differ in which way they are packed."""
    shapes = [tensors.get(stem + part, {}).get("shape") for part in ("qweight", "scales", "qzeros")]
    if not all(shape and len(shape) == 2 and all(shape) for shape in shapes):
        scheme = _scheme(declared or "gptq", Config(settings))
        return declared or "gptq", scheme if declared else _harder_case(scheme, act_order=True)
    (rows, width), (groups, outputs), (_, zero_width) = shapes
    format_ = "gptq" if width == outputs else "awq"
    scheme = _scheme(format_, Config(settings if declared == format_ else {}))
    if format_ == "awq" and outputs != 8 * width:
        return format_, dataclasses.replace(scheme, packing="gemv")
    bits = max(1, round(32 * zero_width / outputs))
    inputs = rows * 32 // bits if format_ == "gptq" else rows
    size = _group_size(inputs, groups, scheme.group_size)
    scheme = dataclasses.replace(scheme, bits=bits, group_size=size)
    if declared != format_:
        scheme = _harder_case(scheme, act_order=f"{stem}g_idx" in tensors)
    return format_, scheme


def _group_size(inputs: int, groups: int, declared: int) -> int:
    """The last group may be short: 576 inputs make five groups of 128."""
    sizes = (declared, *(2**power for power in range(4, 11)))
    fitting = (size for size in sizes if size > 0 and math.ceil(inputs / size) == groups)
    return next(fitting, inputs // groups) if groups > 1 else -1


def _harder_case(scheme: Quantisation, *, act_order: bool) -> Quantisation:
    """For files that say nothing of themselves, where only the weights would tell."""
    return dataclasses.replace(scheme, symmetric=False, act_order=act_order)

"""One matrix, (outputs, inputs), through a format's own library.

A packer returns the tensors by the last part of their names, and the `quantization_config`.
"""

from types import SimpleNamespace

SKIP_LISTS = {
    "aqlm": "linear_weights_not_to_quantize",
    "bitsandbytes": "llm_int8_skip_modules",
    "compressed-tensors": "ignore",
    "fp8": "modules_to_not_convert",
}


def gptq(weight, bits=4, group_size=32, sym=True, act_order=False, v2=False):
    import torch
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    settings = {"quant_method": "gptq", "bits": bits, "group_size": group_size, "sym": sym}
    settings |= {"desc_act": act_order, "checkpoint_format": "gptq_v2" if v2 else "gptq"}
    outputs, inputs = weight.shape
    order = weight.float().norm(dim=0).argsort() if act_order else torch.arange(inputs)
    groups = (order.argsort() // (group_size if group_size > 0 else inputs)).int()
    # v1 stores each zero point less one, and libraries disagree on what becomes of a 0.
    rounded, scales, zeros = _rounded(weight, groups, bits, sym, lowest_zero=0 if v2 else 1)
    layer = _gptq_layer(inputs, outputs, settings)
    layer.pack_original(rounded, scales, zeros, groups)
    if not v2:
        convert_gptq_v2_to_v1_format_module(layer, layer)
    return dict(layer.state_dict()), settings


def awq(weight, group_size=32):
    import torch
    from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear

    outputs, inputs = weight.shape
    layer = AwqTorchLinear(4, group_size, False, False, inputs, outputs)
    layer.pack(*_rounded(weight, torch.arange(inputs) // layer.group_size, 4, sym=False))
    settings = {"bits": 4, "group_size": group_size, "zero_point": True, "version": "gemm"}
    return dict(layer.state_dict()), {"quant_method": "awq", **settings}


def aqlm(weight, codebooks=2, code_bits=8, group_size=8):
    """Each codebook is a quick k-means of what the earlier ones left over."""
    import torch
    from aqlm.utils import pack_int_data

    scales = weight.float().norm(dim=1, keepdim=True).clamp_min(1e-4).half()
    rest = (weight.float() / scales).reshape(-1, group_size)
    books, codes = [], []
    for _ in range(codebooks):
        books.append(_centres(rest, 2**code_bits).half())
        codes.append(_nearest(rest, books[-1].float()))
        rest = rest - books[-1][codes[-1]]
    parts = {
        "codes": pack_int_data(torch.stack(codes, -1).view(len(weight), -1, codebooks), code_bits),
        "codebooks": torch.stack(books)[:, :, None],
        "scales": scales[..., None, None],
    }
    settings = {"num_codebooks": codebooks, "nbits_per_codebook": code_bits}
    settings |= {"in_group_size": group_size, "out_group_size": 1}
    return parts, {"quant_method": "aqlm", **settings}


def bitsandbytes(weight, bits=4, kind="nf4", nested=False):
    import transformers

    from loaders.engines.transformers.formats.bitsandbytes import library

    bnb = library()
    outputs, inputs = weight.shape
    if bits == 8:
        layer = bnb.nn.Linear8bitLt(inputs, outputs, bias=False, has_fp16_weights=False)
    else:
        layer = bnb.nn.Linear4bit(inputs, outputs, False, None, nested, kind)
    layer.weight.data = weight.clone()
    settings = transformers.BitsAndBytesConfig(
        load_in_8bit=bits == 8,
        load_in_4bit=bits == 4,
        bnb_4bit_quant_type=kind,
        bnb_4bit_use_double_quant=nested,
    )
    return dict(layer.to("cpu").state_dict()), settings.to_dict()


def compressed_tensors(weight, scheme="W4A16", group_size=32):
    """`scheme` is one of the library's presets, such as W8A16 or FP8_DYNAMIC."""
    import torch
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    preset = quantization.preset_name_to_scheme(scheme, ["Linear"])
    preset.weights.group_size = preset.weights.group_size and group_size
    model = torch.nn.Sequential(layer := _linear(weight))
    config = quantization.QuantizationConfig(config_groups={"group_0": preset})
    quantization.apply_quantization_config(model, config)
    blocks = weight.unflatten(1, (layer.weight_scale.shape[-1], -1))
    scales, zeros = calculate_qparams(blocks.amin(-1), blocks.amax(-1), preset.weights)
    layer.weight_scale.data = scales.to(weight.dtype)
    if not preset.weights.symmetric:
        layer.weight_zero_point.data = zeros
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    return dict(layer.state_dict()), compressor.quantization_config.model_dump(mode="json")


def fp8(weight, block=32):
    import transformers
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = transformers.FineGrainedFP8Config(weight_block_size=(block, block))
    parts = Fp8Quantize(SimpleNamespace(quantization_config=config)).convert({".weight": weight})
    return {name[1:]: values for name, values in parts.items()}, config.to_dict()


def _decode_gptq(parts, settings):
    from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module

    layer = _gptq_layer(len(parts["g_idx"]), parts["scales"].shape[1], settings).float()
    layer.load_state_dict(parts, strict=False)
    if settings.get("checkpoint_format") != "gptq_v2":
        convert_gptq_v1_to_v2_format_module(layer, layer.bits, layer.pack_dtype)
    return layer.dequantize_weight().T.contiguous()


def _decode_awq(parts, settings):
    from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm

    packed, zeros, scales = parts["qweight"], parts["qzeros"], parts["scales"].float()
    return dequantize_gemm(packed, zeros, scales, 4, len(packed) // len(scales)).T.contiguous()


def _decode_aqlm(parts, settings):
    from aqlm.utils import _dequantize_weight, unpack_int_data

    codes = unpack_int_data(parts["codes"], settings["nbits_per_codebook"])
    return _dequantize_weight(codes, parts["codebooks"].float(), parts["scales"].float())


DECODERS = {"gptq": _decode_gptq, "awq": _decode_awq, "aqlm": _decode_aqlm}


def _gptq_layer(inputs, outputs, settings):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear

    scheme = (settings[key] for key in ("bits", "group_size", "sym", "desc_act"))
    return TorchLinear(*scheme, inputs, outputs)


def _linear(weight):
    import torch

    layer = torch.nn.Linear(*weight.shape[::-1], bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    return layer


def _rounded(weight, groups, bits, sym, lowest_zero=0):
    """A layer whose weights lie on the grid, and the scales and zero points, (outputs, groups)."""
    import torch

    weight, top = weight.float(), 2**bits - 1
    index, blank = groups.long().expand_as(weight), torch.zeros(len(weight), groups.max() + 1)
    low, high = (blank.scatter_reduce(1, index, weight, end) for end in ("amin", "amax"))
    span = 2 * torch.maximum(-low, high) if sym else high - low
    scales = (span / top).clamp_min(1e-4).half().float()
    zeros = blank + 2 ** (bits - 1) if sym else (-low / scales).round().clamp(lowest_zero, top)
    step, zero = scales[:, groups], zeros[:, groups]
    return _linear(((weight / step + zero).round().clamp(0, top) - zero) * step), scales, zeros


def _centres(points, count):
    import torch

    sample = points[torch.randperm(len(points))[: 16 * count]]
    centres = sample[torch.arange(count) % len(sample)]
    for _ in range(4 if len(sample) > count else 0):
        index = _nearest(sample, centres)[:, None].expand_as(sample)
        centres = centres.scatter_reduce(0, index, sample, "mean", include_self=False)
    return centres


def _nearest(points, centres):
    import torch

    lengths, chunks = centres.square().sum(1), points.split(max(1, 2**18 // len(centres)))
    distances = (torch.addmm(lengths, chunk, centres.T, alpha=-2).numpy() for chunk in chunks)
    return torch.cat([torch.from_numpy(chunk.argmin(1)) for chunk in distances])

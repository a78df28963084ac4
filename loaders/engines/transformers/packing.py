"""Keeps a model's quantised matrices packed, each behind its own library's kernel.

The tensors alone tell which matrices those are, so old layouts, mixed widths and lists of layers
to skip need no config. Transformers loads the rest of the model around them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from transformers.quantizers import auto
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from loaders.engines.transformers.checkpoint import Checkpoint, Matrix, unsupported
from loaders.engines.transformers.devices import device_of
from loaders.engines.transformers.formats import aqlm, bitsandbytes, gptq
from loaders.engines.transformers.heap import leaving_no_gaps, return_freed_memory
from loaders.engines.transformers.layers import PackedLinear, Product, SeparateExperts
from loaders.engines.transformers.survey import Mixture, is_transposed, survey
from loaders.protocol import Load
from loaders.runtime.engine import Report

Maker = Callable[[Matrix, torch.device, Load], Product]
_METHOD = "loadstone"
_ROUTERS = (".gate", ".router", "_gate")  # tiny, and a small error picks another expert
_UNROUNDED = (*_ROUTERS, ".dt_proj")  # Mamba reads that one's weight itself


class Packing:
    """Takes the packed tensors out of the checkpoint when made, and into the model in `fill`."""

    def __init__(self, skeleton: Any, checkpoint: Checkpoint, request: Load) -> None:
        self._request = request
        self._dtype = getattr(torch, request.settings.get("dtype", "float32"))
        self._matrices: dict[str, tuple[Matrix, Maker]] = {}
        self._mixtures: dict[str, tuple[str, ...]] = {}
        self._scaled: dict[str, Matrix] = {}
        self._rounds = "quantise" in request.settings
        found, modules = survey(skeleton, checkpoint), dict(skeleton.named_modules())
        for path, matrix in found.linears.items():
            self._place_linear(path, matrix, skeleton)
        for path, mixture in found.mixtures.items():
            self._place_mixture(path, mixture)
        for path, matrix in found.others.items():
            self._place_other(path, matrix, modules)
        if self._rounds and _stacked_experts(skeleton) - self._mixtures.keys():
            raise unsupported("Its experts are saved as one tensor, so cannot be quantised here.")
        for matrix, _ in self._matrices.values():
            matrix.withhold()

    def _place_linear(self, path: str, matrix: Matrix, skeleton: Any) -> None:
        module = skeleton.get_submodule(path)
        is_kept = module is skeleton.get_output_embeddings() or path.endswith(_UNROUNDED)
        if maker := _maker(matrix):
            self._matrices[path] = matrix, maker
        elif self._rounds and not is_kept:
            self._matrices[path] = matrix, _rounded_transpose if is_transposed(module) else _rounded

    def _place_mixture(self, path: str, mixture: Mixture) -> None:
        if self._rounds or any(map(_maker, mixture.matrices.values())):
            self._mixtures[path] = mixture.names
            otherwise = _rounded if self._rounds else _plain
            self._matrices |= {k: (m, _maker(m) or otherwise) for k, m in mixture.matrices.items()}
        else:  # Transformers' own error would not name the tensor
            for matrix in mixture.matrices.values():
                matrix.check("weight", (matrix.outputs, matrix.inputs))

    def _place_other(self, path: str, matrix: Matrix, modules: Mapping[str, Any]) -> None:
        module, maker = modules.get(path), _maker(matrix)
        is_activation = module is not None and not list(module.parameters())
        if is_activation and list(matrix.parts) == ["scales"]:
            self._scaled[path] = matrix
        elif maker and path.endswith(_ROUTERS) and hasattr(module, "weight"):
            # A router is no plain layer, so its weight is unpacked: the product with an identity.
            outputs, inputs = modules[path].weight.shape
            on_cpu = replace(self._request, gpu_layers=(), settings={})
            sized = replace(matrix, inputs=inputs, outputs=outputs)
            weight = maker(sized, torch.device("cpu"), on_cpu)(torch.eye(inputs)).T.contiguous()
            matrix.withhold()
            matrix.checkpoint.tensors[f"{matrix.stem}.weight"] = weight
        elif maker and (module is not None or _is_within_a_layer(path, modules)):
            raise unsupported(f"This architecture cannot run with {matrix.stem} packed.")

    def options(self) -> dict[str, Any]:
        """For `from_pretrained`, whose only hook before it loads the weights is a quantiser."""
        if not self._matrices:
            return {}
        if _METHOD not in auto.AUTO_QUANTIZER_MAPPING:
            auto.register_quantizer(_METHOD)(_Hook)
        return {"quantization_config": _HookConfig(lambda model: self._make_room(model))}

    def _make_room(self, model: Any) -> None:
        for path, names in self._mixtures.items():
            model.set_submodule(path, SeparateExperts(model.get_submodule(path), names))
        for path, (matrix, _) in self._matrices.items():
            has_bias = getattr(model.get_submodule(path), "bias", None) is not None
            # Old GPTQ files give every layer a bias of zeros.
            has_bias |= "bias" in matrix.parts and bool(matrix.read("bias").any())
            layer = PackedLinear(matrix.inputs, matrix.outputs, has_bias, self._dtype)
            model.set_submodule(path, layer)
            model.all_tied_weights_keys.pop(f"{path}.weight", None)

    def fill(self, model: Any, places: Mapping[str, str | int], report: Report) -> None:
        for done, (path, (matrix, maker)) in enumerate(self._matrices.items()):
            report("Loading packed weights", done / len(self._matrices))
            device = device_of(path, places)
            with leaving_no_gaps():
                model.get_submodule(path).fill(maker(matrix, device, self._request), device)
            return_freed_memory()
        for path, matrix in self._scaled.items():
            _divide_by_scales(model, path, matrix)


def _maker(matrix: Matrix) -> Maker | None:
    """Any one of a format's tensors will do, so that a missing one is refused by its own name."""
    parts = matrix.parts.keys()
    if parts & {"qweight", "qzeros"}:
        return gptq.product
    if parts & {"codes", "codebooks"}:
        return aqlm.product
    if parts & {"weight.absmax", "weight.quant_map"}:
        return bitsandbytes.product_4bit
    if parts & {"SCB", "weight_format"} or matrix.weight_type == "I8":
        return bitsandbytes.product_8bit
    return None


def _rounded(matrix: Matrix, device: torch.device, request: Load) -> Product:
    weight = matrix.read("weight", (matrix.outputs, matrix.inputs))
    return bitsandbytes.rounded(weight, device, request.settings["quantise"])


def _rounded_transpose(matrix: Matrix, device: torch.device, request: Load) -> Product:
    weight = matrix.read("weight", (matrix.inputs, matrix.outputs))
    return bitsandbytes.rounded(weight.T, device, request.settings["quantise"])


def _plain(matrix: Matrix, device: torch.device, request: Load) -> Product:
    dtype = getattr(torch, request.settings.get("dtype", "float32"))
    weight = matrix.read("weight", (matrix.outputs, matrix.inputs)).to(device, dtype)
    return lambda rows: rows @ weight.T


def _stacked_experts(model: Any) -> set[str]:
    stacks = (name for name, values in model.named_parameters() if values.ndim == 3)
    return {name.rpartition(".")[0] for name in stacks if "experts" in name}


def _is_within_a_layer(path: str, modules: Mapping[str, Any]) -> bool:
    """Unlike a vision tower, or a layer for drafting, which the model leaves out whole."""
    steps = path.split(".")
    index = next((i for i, step in enumerate(steps) if step.isdecimal()), None)
    return index is not None and ".".join(steps[: index + 1]) in modules


def _divide_by_scales(model: Any, path: str, matrix: Matrix) -> None:
    """In Falcon, Bloom and the like, AWQ moves a part of the next matrix into the activation."""
    siblings = model.get_submodule(path.rpartition(".")[0]).children()
    *_, following = (each for each in siblings if isinstance(each, torch.nn.Linear))
    scales = matrix.read("scales", (following.in_features,))
    model.get_submodule(path).register_forward_hook(lambda _, __, out: out / scales.to(out))


class _HookConfig(QuantizationConfigMixin):
    def __init__(self, make_room: Callable[[Any], None]) -> None:
        self.quant_method: Any = _METHOD
        self.make_room = make_room  # a function, since configs are deep-copied

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": _METHOD}


class _Hook(HfQuantizer):
    quantization_config: _HookConfig
    is_trainable = False

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        self.quantization_config.make_room(model)

    def is_serializable(self) -> bool:
        return False

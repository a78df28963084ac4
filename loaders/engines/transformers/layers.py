"""The modules that stand in a model where its weights stay packed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]  # (tokens, inputs) to (tokens, outputs), with no bias


class PackedLinear(nn.Linear):
    """A plain layer, to Transformers, accelerate and peft, which never see the packed tensors.

    So those stay where they were put. If that is the CPU, the tokens come to them.
    """

    product: Product

    def __init__(self, inputs: int, outputs: int, has_bias: bool, dtype: torch.dtype) -> None:
        super().__init__(inputs, outputs, has_bias, "meta", dtype)
        del self.weight
        self.weight = torch.empty(0, dtype=dtype)  # not a parameter: it tells the type and place
        self._is_hf_initialized = True

    def fill(self, product: Product, device: torch.device) -> None:
        self.__dict__.update(product=product, weight=self.weight.new_empty(0, device=device))

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features).to(self.weight.device).contiguous()
        output = self.product(rows).to(input).reshape(*input.shape[:-1], self.out_features)
        return output if self.bias is None else output + self.bias


class SeparateExperts(nn.Module):
    """Transformers stacks a mixture's experts in one tensor, which no packed format can be.

    `names` are each expert's projections, the one that leads back out last.
    """

    def __init__(self, stacked: Any, names: Sequence[str]) -> None:
        super().__init__()
        self._names = names
        self._activate = stacked._apply_gate if stacked.has_gate else stacked.act_fn.forward
        for index in range(len(stacked.down_proj)):
            self.add_module(str(index), nn.ModuleDict({name: nn.Identity() for name in names}))

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        total = torch.zeros_like(hidden_states)
        for index in top_k_index.unique().tolist():
            *inward, outward = (self.get_submodule(f"{index}.{name}") for name in self._names)
            tokens, choice = torch.where(top_k_index == index)
            inner = torch.cat([projection(hidden_states[tokens]) for projection in inward], -1)
            share = outward(self._activate(inner)) * top_k_weights[tokens, choice, None]
            total.index_add_(0, tokens, share.to(total.dtype))
        return total

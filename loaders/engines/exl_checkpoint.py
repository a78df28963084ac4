"""Checks a checkpoint's tensors against what a library is about to read.

ExLlama's kernels take raw pointers, so a tensor of the wrong shape is read past its end.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loaders.engines.exl_config import refuse_any, unsupported
from loaders.errors import LoadstoneError
from loaders.model_folder import (
    check_group_indices,
    damaged,
    quantisation_settings,
    weight_files,
)
from loaders.weight_headers import read_tensor_table

ANY = -1  # in a shape
_NUMPY_TYPES = {"I16": "<i2", "I32": "<i4"}


class Checkpoint:
    def __init__(self, folder: Path, rename: Callable[[str], str] = str) -> None:
        self._folder = folder
        self.files = weight_files(folder)
        if not self.files:
            raise damaged(folder, "has no weights")
        refuse_any({"pickled weights": self.files[0].suffix != ".safetensors"})
        self._entries: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        for file in self.files:
            table, start = read_tensor_table(file)
            self._entries |= {rename(name): (file, start, entry) for name, entry in table.items()}
        check_group_indices(folder, self._entries)
        self._expected: set[str] = set()
        self.gptq = quantisation_settings(folder)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    @property
    def places(self) -> dict[str, str]:
        return {name: str(file) for name, (file, _, _) in self._entries.items()}

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._entries[name][2]["shape"]) if name in self else ()

    def read(self, name: str) -> NDArray[Any]:
        """Flat. Integers as they are, and anything else as its bytes."""
        file, start, entry = self._entries[name]
        begin, end = entry["data_offsets"]
        data = np.fromfile(file, np.uint8, end - begin, offset=start + begin)
        return data.view(_NUMPY_TYPES.get(entry["dtype"], "u1"))

    def expect(self, name: str, *shapes: Sequence[int]) -> None:
        """It is there, in one of `shapes` if any are given. `finish` reports what is missing."""
        self._expected.add(name)
        found = self.shape(name)
        if name in self and shapes and not any(_matches(found, shape) for shape in shapes):
            wanted = ", ".join("any" if size == ANY else str(size) for size in shapes[0])
            raise self.misshapen(name, f"{list(found)}, not [{wanted}]")

    def misshapen(self, name: str, how: str) -> LoadstoneError:
        cause = f"has the wrong shape for {name}: {how}"
        alike = [n for n in self._entries if kind_of(_stem(n)) == kind_of(_stem(name))]
        forms = {(kind_of(other), self.shape(other)) for other in alike}
        if len(alike) > len(forms) == len(dict(forms)):  # as in every layer: a misread config?
            return LoadstoneError(f"For this loader, {self._folder} {cause}.", "model_unsupported")
        return damaged(self._folder, cause)

    def finish(self) -> None:
        if not (missing := self._expected - self._entries.keys()):
            return
        known = {_stem(name) for name in self._expected}
        others = [n for n in self._entries if _stem(n) not in known and "inv_freq" not in n]
        if not others:
            raise damaged(self._folder, f"lacks the tensor {min(missing)}")
        # It may be there under a name that another loader knows.
        found = f"The checkpoint has others that it does not read, such as {min(others)}."
        message = f"It finds no tensor {min(missing)} in {self._folder}. {found}"
        raise LoadstoneError(message, "model_unsupported")

    def expect_gptq(self, stem: str, inputs: int, outputs: int) -> int:
        """A 4-bit GPTQ matrix. Returns its number of groups, or 0 if that is not known."""
        scales, zeros = self.shape(f"{stem}.scales"), self.shape(f"{stem}.qzeros")
        refuse_any(
            {
                "GPTQ layout, which has no qzeros,": f"{stem}.zeros" in self,
                f"sizes of {stem}, which are not multiples of 32,": inputs % 32 or outputs % 32,
            }
        )
        groups = scales[0] if scales else ANY
        self.expect(f"{stem}.qweight", (inputs // 8, outputs))
        self.expect(f"{stem}.scales", (ANY, outputs))
        self.expect(f"{stem}.qzeros", (groups, outputs // 8))
        if f"{stem}.g_idx" in self or (self.gptq.get("desc_act") and groups > 1):
            self.expect(f"{stem}.g_idx", (inputs,))
        if f"{stem}.g_idx" in self and scales:
            order = self.read(f"{stem}.g_idx")
            if not 0 <= order.min() <= order.max() < groups:
                raise self.misshapen(f"{stem}.scales", f"too few groups for {stem}.g_idx")
        if zeros:
            # The kernels add 1 to each 4-bit code with no wrap, so they take a 0 for a 16.
            codes = self.read(f"{stem}.qzeros").view(np.uint8)
            zero = 0 if is_gptq_v2(self.gptq) else 15
            if ((codes & 15) == zero).any() or ((codes >> 4) == zero).any():
                raise unsupported(f"zero points of 0, in {stem}.qzeros,")
        return max(groups, 0)


def is_gptq_v2(settings: dict[str, Any]) -> bool:
    return str(settings.get("checkpoint_format", settings.get("format"))).lower() == "gptq_v2"


def _matches(found: Sequence[int], wanted: Sequence[int]) -> bool:
    sizes = zip(found, wanted, strict=False)
    return len(found) == len(wanted) and all(size in (have, ANY) for have, size in sizes)


def kind_of(name: str) -> str:
    """The same for a tensor in every layer and expert."""
    return re.sub(r"\.\d+\.", "..", name)


def _stem(name: str) -> str:
    return name.rpartition(".")[0]

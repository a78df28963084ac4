"""Runs an extension's cache codec, and names the extension if it fails or breaks the rules."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from loaders.errors import LoadstoneError
from loaders.plugins import FAILURES, describe_failure
from loaders.protocol import WorkerExtension
from loaders.runtime.extensions import open_plugin
from loaders.runtime.failures import OUT_OF_MEMORY


class ExtensionCodec:
    def __init__(self, extension: WorkerExtension, cache_type: str) -> None:
        self._extension, self._type = extension, cache_type
        self._widths: set[int] = set()  # of what has been packed; keys and values may differ
        self._codec = self._attempt(self._open)

    def pack(self, states: Tensor) -> Tensor:
        self._widths.add(states.shape[-1])
        rows: Tensor = self._attempt(lambda: _checked("pack", self._codec.pack(states), states))
        return rows

    def unpack(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        def run() -> Tensor:
            states = _checked("unpack", self._codec.unpack(rows.contiguous(), dtype), rows)
            if states.shape[-1] not in self._widths:
                gave, took = states.shape[-1], max(self._widths)
                raise LoadstoneError(f"unpack gave {gave} numbers for a head, not {took}.")
            return states.to(dtype)

        states: Tensor = self._attempt(run)
        return states

    def _open(self) -> Any:
        plugin, settings = open_plugin(self._extension), self._extension.settings
        codec = plugin.call("cache_codec", cache_type=self._type, settings=settings)
        if codec is None:
            raise LoadstoneError("The hook cache_codec in its worker.py gave no codec for it.")
        return codec

    def _attempt(self, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except FAILURES as error:
            if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
                raise  # the plan was too large, and a smaller one may do
            traceback.print_exception(error)  # to the worker's log
            cause = describe_failure(error, Path(self._extension.folder))
            message = f"The {self._type} cache of the extension {self._extension.name} failed."
            raise LoadstoneError(f"{message} {cause}", "codec_failed") from error


def _checked(method: str, result: Any, given: Tensor) -> Tensor:
    if not isinstance(result, Tensor):
        raise LoadstoneError(f"{method} gave {type(result).__name__}, not a tensor.")
    if result.shape[:-1] != given.shape[:-1]:
        change = f"{list(given.shape)} into {list(result.shape)}"
        raise LoadstoneError(f"{method} turned {change}. Only the last size may change.")
    return result

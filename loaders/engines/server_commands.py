"""What the command lines of vLLM and SGLang share. Standard library only."""

import ipaddress
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.hardware import Gpu

MODEL, ADAPTER = "model", "adapter"  # the names that they are served under
HEAD_PORT = 29500
# Left alone, the processes of one machine would meet on its public interface.
ALONE = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
# A text that only one way of writing tool calls has in its template. The first match counts.
CALL_MARKS = {
    "<|channel|>": "harmony",
    "<|tool_call>": "gemma",
    "[TOOL_CALLS]": "mistral",
    "<arg_key>": "glm",
    "<function=": "qwen_xml",
    "<tool_call>": "hermes",
    "ipython": "llama",
}


def flags(values: Mapping[str, object]) -> tuple[str, ...]:
    """True is a bare flag, and None or False is left out. No value can pass for a flag."""
    return tuple(
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in values.items()
        if value is not None and value is not False
    )


def adapter_of(settings: Mapping[str, Any]) -> str | None:
    """The server reads it by itself, so it is never one that would be unpickled."""
    path: str | None = settings.get("lora")
    if not path or Path(path, "adapter_model.safetensors").is_file():
        return path
    if pickled := [*Path(path).glob("*.bin"), *Path(path).glob("*.pt")]:
        message = f"The adapter {min(pickled)} is a pickle, which this loader is never given."
        raise LoadstoneError(f"{message} Get a safetensors version.", "invalid_request")
    return path


def showing(gpus: Sequence[Gpu]) -> dict[str, str]:
    """SGLang takes only numbers for GPUs, and vLLM refuses a HIP list that differs from CUDA's."""
    return {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": ",".join(str(gpu.index) for gpu in gpus),
        "HIP_VISIBLE_DEVICES": "",
    }


def share(part: float, whole: float) -> float:
    """Rounded down, and within what a server can start with."""
    return min(max(math.floor(1000 * part / max(whole, 1)) / 1000, 0.01), 0.95)


def head_of(settings: Mapping[str, Any]) -> tuple[str, int] | None:
    """None unless it is an address that another machine could reach."""
    if not (
        parts := re.fullmatch(r"\s*([\d.]+)(?::(\d{1,5}))?\s*", settings.get("head_address", ""))
    ):
        return None
    try:
        host, port = ipaddress.IPv4Address(parts[1]), int(parts[2] or HEAD_PORT)
    except ValueError:
        return None
    is_usable = not (host.is_unspecified or host.is_loopback or host.is_multicast)
    return (str(host), port) if is_usable and 0 < port < 2**16 else None


def call_style(template: str) -> str:
    """One of the values of CALL_MARKS, or "" for none that is known."""
    return next((style for mark, style in CALL_MARKS.items() if mark in template), "")


def thinking_style(template: str) -> str:
    """harmony, gemma, switched, always or "". A template may name <think> and never open it."""
    if (style := call_style(template)) in ("harmony", "gemma"):
        return style
    opening = template.rpartition("add_generation_prompt")[2]
    if "<think>" not in opening:
        return ""
    return "switched" if "enable_thinking" in opening else "always"

"""Turns a plan into what a server is launched from, and words what the other nodes must do."""

import secrets
import shlex
import socket
from collections.abc import Sequence
from pathlib import Path

from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.model_folder import read_chat_template, read_json
from loaders.servers import LOOPBACK, Assignment, Command, layout_of
from modules.planning.plan import Plan

PRIVATE_ONLY = (
    "Use a private network only. The nodes' traffic is not encrypted, and whoever can reach "
    "their ports can run code on them."
)


def assign(plan: Plan, path: Path, model: ModelFacts, hardware: Hardware) -> Assignment:
    """`hardware` is as it was probed: gpu_split may have shown the plan less of it."""
    uses, probed = plan.placement.gpus, {gpu.id: gpu for gpu in hardware.gpus}
    return Assignment(
        str(path.absolute()),
        model,
        port=_free_port(),
        key=secrets.token_hex(24),
        ctx_size=plan.ctx_size,
        cache_type=plan.cache_type,
        threads=plan.threads,
        settings=plan.settings,
        gpus=tuple(probed.get(use.gpu.id, use.gpu) for use in uses if use.gpu),
        layout=layout_of(model, max(len(uses), 1), plan.settings.get("nodes", 1)),
        held_mib=max((use.weights + use.cache for use in uses), default=0),
        working_mib=max((use.working for use in uses), default=0),
        template=(read_chat_template(path) or "") if path.is_dir() else "",
        lora_rank=_rank(Path(plan.settings["lora"])) if "lora" in plan.settings else 0,
    )


def instructions(loader: str, commands: Sequence[Command], programs: Path) -> str:
    """The nodes are numbered as people count them, and this machine is the first."""
    if not commands:
        return ""
    lines = [
        f"Each other node needs the {loader} loader installed, the same GPUs, and the "
        f"model at the same path. {PRIVATE_ONLY}"
    ]
    for number, command in enumerate(commands, 2):
        variables = [f"{name}={shlex.quote(value)}" for name, value in command.variables.items()]
        words = [
            f'PATH={shlex.quote(str(programs))}:"$PATH"',
            *variables,
            shlex.join(command.words),
        ]
        lines.append(f"On node {number}, run:\n{' '.join(words)}")
    return "\n\n".join(lines)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _rank(adapter: Path) -> int:
    config = read_json(adapter / "adapter_config.json")
    by_layer = config.get("rank_pattern")
    ranks = [config.get("r"), *(by_layer.values() if isinstance(by_layer, dict) else ())]
    return max((int(str(rank)) for rank in ranks if str(rank).isdecimal()), default=0)

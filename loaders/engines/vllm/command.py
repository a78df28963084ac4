"""Turns a plan into vLLM's command line, and Ray's."""

import json

from loaders.engines import server_commands as commands
from loaders.engines.server_commands import ADAPTER, MODEL, flags
from loaders.errors import LoadstoneError
from loaders.memory import MIB, TORCH_ON_GPU
from loaders.servers import LOOPBACK, Assignment, Command, Invocation

CALL_PARSERS = {
    "harmony": "openai",
    "gemma": "gemma4",
    "mistral": "mistral",
    "glm": "glm47",
    "qwen_xml": "qwen3_coder",
    "hermes": "hermes",
    "llama": "llama3_json",
}
THINKING_PARSERS = {
    "harmony": "openai_gptoss",
    "gemma": "gemma4",
    "switched": "qwen3",
    "always": "deepseek_r1",
}
THINKING_ON = json.dumps({"enable_thinking": True})
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_MAX_STOP_STRINGS": "1024",  # its own limit is 4
    "VLLM_ENGINE_READY_TIMEOUT_S": "3600",  # the app decides how long a start may take
}


def invoke(job: Assignment) -> Invocation:
    settings, head = job.settings, commands.head_of(job.settings)
    calls = CALL_PARSERS.get(commands.call_style(job.template))
    thinking = commands.thinking_style(job.template)
    # Its share leaves out CUDA's own context.
    claim = job.held_mib + job.working_mib - TORCH_ON_GPU / MIB
    arguments = {
        "host": LOOPBACK,
        "port": job.port,
        "api-key": job.key,
        "middleware": "loaders.engines.vllm.engine.RequireKey",
        "allowed-origins": "[]",
        "served-model-name": MODEL,
        "dtype": settings["dtype"],
        # A quantised checkpoint names its own method, and vLLM picks the kernels for it.
        "quantization": "fp8_per_channel" if "quantise" in settings else None,
        "kv-cache-dtype": "fp8" if job.cache_type == "fp8" else settings["dtype"],
        "max-model-len": job.ctx_size,
        "max-num-seqs": settings["slots"],
        "gpu-memory-utilization": commands.share(claim, max(gpu.vram_mib for gpu in job.gpus)),
        "tensor-parallel-size": job.layout.tensor,
        "pipeline-parallel-size": job.layout.stages,
        "distributed-executor-backend": "ray" if head else None,
        "generation-config": "vllm",  # no sampler values of the model's own
        "enable-auto-tool-choice": bool(calls),
        "tool-call-parser": calls,
        "reasoning-parser": THINKING_PARSERS.get(thinking),
        # That parser takes thinking to be on unless told, and a template may take it to be off.
        "default-chat-template-kwargs": THINKING_ON if thinking == "switched" else None,
        "enable-prompt-tokens-details": True,
        "disable-uvicorn-access-log": True,
        **_adapter(job),
    }
    variables = {
        **VARIABLES,
        **commands.showing(job.gpus),
        "VLLM_BATCH_INVARIANT": "1" if settings.get("batch_invariant") else "0",
        "VLLM_HOST_IP": head[0] if head else LOOPBACK,
        **({"RAY_ADDRESS": "{}:{}".format(*head)} if head else commands.ALONE),
    }
    first, others = _ray(job, *head) if head else ((), ())
    name = ADAPTER if "lora" in settings else MODEL
    words = ("serve", job.path, *flags(arguments))
    return Invocation(words, name, variables, settings["slots"], first, others)


def _adapter(job: Assignment) -> dict[str, object]:
    if "lora" not in job.settings:
        return {}
    if not (rank := next((each for each in LORA_RANKS if each >= job.lora_rank), None)):
        raise LoadstoneError(
            f"Its adapters' rank is at most {LORA_RANKS[-1]}, not {job.lora_rank}."
        )
    module = json.dumps({"name": ADAPTER, "path": commands.adapter_of(job.settings)})
    return {"enable-lora": True, "lora-modules": module, "max-lora-rank": rank}


def _ray(job: Assignment, host: str, port: int) -> tuple[tuple[str, ...], tuple[Command, ...]]:
    """What starts the cluster's head, and what joins each other node to it."""
    start = ("ray", "start", *flags({"num-gpus": len(job.gpus), "disable-usage-stats": True}))
    head = {"head": True, "node-ip-address": host, "port": port, "include-dashboard": "false"}
    joining = Command((*start, *flags({"address": f"{host}:{port}", "block": True})))
    return (*start, *flags(head)), (joining,) * (job.layout.nodes - 1)

"""Turns a plan into SGLang's command line, for each node."""

import json

from loaders.engines import server_commands as commands
from loaders.engines.server_commands import ADAPTER, MODEL, flags
from loaders.memory import MIB, TORCH_ON_GPU
from loaders.servers import LOOPBACK, Assignment, Command, Invocation

MODULE = "sglang.launch_server"
PROMPT_CHUNK = 2048  # what the estimate of its working memory assumes
SLACK_MIB = 512  # of the working memory, in case the weights take more than the estimate
# Otherwise each health check takes a turn on the GPU, and times out under load.
VARIABLES = {"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0"}


def invoke(job: Assignment) -> Invocation:
    settings, head = job.settings, commands.head_of(job.settings)
    own = flags({"port": job.port, "api-key": job.key})
    name = f"{MODEL}:{ADAPTER}" if "lora" in settings else MODEL
    variables = VARIABLES | commands.showing(job.gpus) | ({} if head else commands.ALONE)
    if not head:
        return Invocation((*_arguments(job), *own), name, variables, settings["slots"])

    def on_node(rank: int) -> tuple[str, ...]:
        address = "{}:{}".format(*head)
        place = {"nnodes": job.layout.nodes, "node-rank": rank, "dist-init-addr": address}
        return (*_arguments(job), *flags(place | {"dist-timeout": 3600}))

    ranks = range(1, job.layout.nodes)
    others = tuple(Command(("python", "-m", MODULE, *on_node(rank))) for rank in ranks)
    return Invocation((*on_node(0), *own), name, variables, settings["slots"], (), others)


def _arguments(job: Assignment) -> tuple[str, ...]:
    """Those that every node has."""
    settings = job.settings
    # Its share is of what is free once CUDA has its context, and is for weights and cache alone.
    free = min(gpu.free_mib for gpu in job.gpus) - TORCH_ON_GPU / MIB
    adapter = {"lora_name": ADAPTER, "lora_path": commands.adapter_of(settings), "pinned": False}
    arguments = {
        "model-path": job.path,
        "host": LOOPBACK,
        "served-model-name": MODEL,
        "dtype": settings["dtype"],
        # A quantised checkpoint names its own method, and SGLang picks the kernels for it.
        "quantization": "fp8" if "quantise" in settings else None,
        "kv-cache-dtype": "fp8_e4m3" if job.cache_type == "fp8" else "auto",
        "context-length": job.ctx_size,
        "max-running-requests": settings["slots"],
        "chunked-prefill-size": PROMPT_CHUNK,
        "mem-fraction-static": commands.share(job.held_mib + SLACK_MIB, free),
        "tp-size": job.layout.tensor,
        "pp-size": job.layout.stages,
        "sampling-defaults": "openai",  # no sampler values of the model's own
        "tool-call-parser": "auto",  # from the chat template
        "reasoning-parser": "auto",
        "enable-deterministic-inference": bool(settings.get("batch_invariant")),
        "enable-cache-report": True,
        "log-level-http": "warning",
        "enable-lora": "lora" in settings,
        "lora-paths": json.dumps(adapter) if "lora" in settings else None,
    }
    return flags(arguments)

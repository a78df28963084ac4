"""What SGLang runs."""

from functools import partial

from loaders.engines import server_rules
from loaders.engines.sglang.command import invoke
from loaders.engines.sglang.dialect import dialect
from loaders.registry import EngineSpec, LoaderSpec
from loaders.servers import ServerSpec
from loaders.torch_builds import GPU_TEST

OLDEST_GPU = 8.0
STAGES = {
    "Init torch distributed begin": "Joining the GPUs",
    "Load weight begin": "Loading the weights",
    "CUDA graph begin": "Recording CUDA graphs",
}

SPEC = LoaderSpec(
    id="sglang",
    assess=partial(server_rules.assess, capability=OLDEST_GPU, edge=0),
    footprint=server_rules.footprint,
    engine=EngineSpec(
        module="loaders.engines.sglang.engine",
        packages=("sglang", "sglang-kernel", "torch"),
        builds=lambda hardware: server_rules.builds(hardware, OLDEST_GPU, size_mib=11_000),
        smoke_test="import sglang.launch_server",
        gpu_test=GPU_TEST,
        server=ServerSpec(invoke, dialect, STAGES),
    ),
    settings=server_rules.SETTINGS,
)

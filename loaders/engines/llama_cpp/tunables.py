"""The settings that change llama.cpp's speed, and no more of its answers than their rounding."""

from loaders.engines.llama_cpp import repacking
from loaders.facts import ModelFacts
from loaders.memory import Setup
from loaders.settings import Setting

SETTINGS = {
    "batch_size": Setting(
        int, "The most tokens to read at once. More take more memory.", 64, 8192, ("n_batch",)
    ),
    "repack_type": Setting(
        str,
        "How an exact repack stores its layers. A type that would round them is refused.",
        choices=("auto", "f16", "bf16", "q8_0"),
    ),
}


def tunables(model: ModelFacts, setup: Setup) -> dict[str, tuple[object, ...]]:
    """A GPU is kept busier by larger batches. A smaller one may stay in a CPU's cache."""
    return {
        "flash_attention": ("on", "off"),
        "repack_type": repacking.other_types(model) if "repack_type" in setup.settings else (),
        "batch_size": (1024, 2048) if setup.on_gpu else (128, 512),
    }

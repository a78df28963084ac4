"""What Transformers runs, and which torch it needs on each machine."""

from loaders.registry import Build, Fit, Hardware, LoaderSpec, Misfit, ModelFacts

WHEELS = "https://download.pytorch.org/whl"


def assess(model: ModelFacts, hardware: Hardware) -> Fit | Misfit:
    # Given a quantisation that it does not know, Transformers warns and runs on random weights.
    if model.format not in ("safetensors", "pytorch"):
        return Misfit(f"It runs unquantised model folders, not the {model.format} format.")
    return Fit(60, "It runs the model's files as they are.")


def builds(hardware: Hardware) -> list[Build]:
    default = Build("default torch")  # CUDA 13 on Linux, the CPU on Windows, MPS on macOS
    flavour = _torch_flavour(hardware)
    if flavour is None:
        return [default]
    return [Build(f"torch {flavour}", index=f"{WHEELS}/{flavour}"), default]


def _torch_flavour(hardware: Hardware) -> str | None:
    if hardware.gpu_vendor == "nvidia":
        oldest = min(gpu.compute_capability for gpu in hardware.gpus)
        # CUDA 13 has no kernels below Turing, and cu126 has none for Blackwell.
        return "cu130" if oldest >= 7.5 and hardware.cuda_version >= 13 else "cu126"
    if hardware.os != "linux":
        return None
    return "rocm7.2" if hardware.gpu_vendor == "amd" else "cpu"


SPEC = LoaderSpec(
    id="transformers",
    engine="loaders.engines.transformers.engine",
    assess=assess,
    builds=builds,
    smoke_test="import accelerate, torch, transformers; torch.ones(2).sum()",
    has_run_on_gpu=False,
    splits_layers=False,
    aliases=("huggingface", "hf"),
)

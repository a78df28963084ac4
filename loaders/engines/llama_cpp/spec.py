"""What llama.cpp runs, and how it is built for each machine."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loaders import rules
from loaders.engines.llama_cpp import repacking, tunables
from loaders.engines.llama_cpp.memory import footprint
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import BATCH_LIMIT, block_cache_types
from loaders.registry import Build, Compile, EngineSpec, Fit, LoaderSpec, Misfit
from loaders.settings import Setting

WHEELS = "https://abetlen.github.io/llama-cpp-python/whl"
CPU_BUILD_MIB, GPU_BUILD_MIB = 250, 1500
CPU_BATCH_WITHOUT_FLASH = 128  # a larger one's scores take much memory, and it is slower

CMAKE_OVERRIDES = """
# The binding forces this library on, past any -D. Nothing here calls it.
set(LLAMA_BUILD_COMMON OFF)

# A lone reply waits for memory in the dot products: vec.cpp's for 16-bit weights, and repack.cpp's
# for 4-bit ones. Prefetching a few rows ahead shortens the wait and changes no result.
if(PROJECT_NAME STREQUAL "llama_cpp" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
   AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  cmake_language(DEFER CALL set_source_files_properties
    vendor/llama.cpp/ggml/src/ggml-cpu/vec.cpp
    vendor/llama.cpp/ggml/src/ggml-cpu/arch/x86/repack.cpp
    TARGET_DIRECTORY ggml-cpu PROPERTIES COMPILE_FLAGS
    "-fprefetch-loop-arrays --param prefetch-latency=2000 --param simultaneous-prefetches=1000")
endif()
"""

SMOKE_TEST = """
import llama_cpp, loaders.engines.llama_cpp.engine, loaders.repack.convert
llama_cpp.llama_backend_init()
assert llama_cpp.llama_print_system_info()
"""


INSTRUCTIONS = r"""
import re, llama_cpp
said = llama_cpp.llama_print_system_info().decode().partition("CPU :")[2]
others = {"ACCELERATE", "BMI2", "CPU_HBM", "KLEIDIAI", "LLAMAFILE", "OPENMP", "REPACK"}
print(*(name for name in re.findall(r"(\w+) = 1\b", said) if name not in others))
"""


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := repacking.obstacle(model, chosen) or rules.wrong_adapter(chosen, "GGUF"):
        return misfit
    if hardware.gpu_vendor == "intel":
        return Misfit("Loadstone has no build of it for Intel GPUs.")
    if old := hardware.nvidia_below(5.0):
        return Misfit(f"It needs compute capability 5.0, and the {old.name} has {old.arch}.")
    quantise, repack, size = chosen.get("quantise"), None, 0.0
    rank, reasons = _rank(model, hardware, quantise)
    if model.format != "gguf":
        repack = "exact" if repacking.is_exact(model) and not quantise else "approximate"
        size = repacking.file_size(model, quantise, chosen.get("repack_type"))
        reasons += repacking.explain(model, quantise)
    if slow := hardware.slow_fp16_gpu:
        kernels = "fp16 kernels and no AWQ kernel" if model.format == "awq" else "fp16 kernels"
        reasons.append(f"It needs no {kernels}, which the {slow.name} runs slowly or not at all.")
    flash, flash_reasons = rules.default_flash_attention(hardware, 7.0)
    batch = BATCH_LIMIT
    if chosen.get("flash_attention", flash) == "off":
        batch = batch if hardware.gpus else CPU_BATCH_WITHOUT_FLASH
        flash_reasons.append("Without flash attention, only the cache's keys can be quantised.")
    return Fit(
        rank,
        (*reasons, *flash_reasons),
        repack,
        block_cache_types(model.shape),
        defaults={"flash_attention": flash, "batch_size": batch}
        | repacking.defaults(model, chosen),
        repack_size=size,
        context_limit=repacking.context_limit(model),
    )


def _rank(model: ModelFacts, hardware: Hardware, quantise: str | None) -> tuple[int, list[str]]:
    if model.format == "gguf":
        return 100, ["GGUF is llama.cpp's own format."]
    # On these GPUs the other loaders' kernels are slow, wrong or missing.
    odd = (g for g in hardware.gpus if g.has_slow_fp16 or g.is_instinct or g.vendor == "apple")
    best_on = next(odd, None)
    reason = "It runs a cached GGUF repack"
    if not repacking.is_exact(model):
        if not hardware.gpus:
            return 25, [f"{reason}, which is the fastest way on a CPU."]
        if model.format in ("aqlm", "hqq") or not best_on:
            return 25, [f"{reason}."]
        # Below ExLlama v1, which suits Instinct cards, and above ExLlamaV2, which does not.
        rank = 65 if best_on.is_instinct else 90
        return rank, [f"{reason}, since the usual kernels do not suit the {best_on.name}."]
    if not hardware.gpus:
        return 80, [f"{reason}, which is the fastest way on a CPU."]
    if best_on:
        return 90, [f"{reason}, which is the best way on the {best_on.name}."]
    return 65 if model.quantisation or quantise else 55, [f"{reason}."]


def builds(hardware: Hardware) -> list[Build]:
    native, prebuilt = _compiled("native"), _prebuilt("cpu")
    features = hardware.cpu_features
    if hardware.cpu_arch != "x86_64" or "avx512f" in features:
        cpu = [native, prebuilt]  # the makers' wheel leaves this CPU's best instructions unused
    elif "avx2" in features:
        cpu = [prebuilt, native]
    else:
        cpu = [native]  # the makers' wheel would stop at an illegal instruction
    gpu = _gpu_builds(hardware)
    return [*gpu, *(replace(build, is_fallback=bool(gpu)) for build in cpu)]


def _gpu_builds(hardware: Hardware) -> list[Build]:
    if hardware.gpu_vendor == "apple":
        return [_prebuilt("metal"), _compiled("metal", "GGML_METAL=ON")]
    if hardware.gpu_vendor == "amd":
        return [_prebuilt("rocm72"), _compiled("hip", "GGML_HIP=ON", tools=("hipcc",))]
    if hardware.gpu_vendor != "nvidia":
        return []
    capabilities = [gpu.compute_capability for gpu in hardware.gpus]
    oldest, newest, driver = min(capabilities), max(capabilities), hardware.cuda_version
    fitting = {
        "cu130": driver >= 13.0 and oldest >= 7.5,
        "cu124": driver >= 12.4 and oldest >= 6.0 and newest < 10,
        "cu121": driver >= 12.1 and oldest >= 6.0 and newest < 10,
        "cu118": driver >= 11.8 and oldest >= 6.0 and newest <= 8.9,
    }
    wheels = [_prebuilt(flavour) for flavour, fits in fitting.items() if fits]
    return [*wheels, _compiled("cuda", "GGML_CUDA=ON", tools=("nvcc",))]


def _prebuilt(flavour: str) -> Build:
    size = CPU_BUILD_MIB if flavour in ("cpu", "metal") else GPU_BUILD_MIB
    return Build(f"prebuilt {flavour}", size, index=f"{WHEELS}/{flavour}")


def _compiled(flavour: str, *definitions: str, tools: tuple[str, ...] = ()) -> Build:
    recipe = Compile(
        "llama-cpp-python",
        ("GGML_NATIVE=ON", "LLAVA_BUILD=OFF", *definitions),
        overrides=CMAKE_OVERRIDES,
        tools=tools,
    )
    return Build(f"compiled {flavour}", GPU_BUILD_MIB if tools else CPU_BUILD_MIB, compile=recipe)


SPEC = LoaderSpec(
    id="llama.cpp",
    can_be_deterministic=True,
    assess=assess,
    footprint=footprint,
    engine=EngineSpec(
        module="loaders.engines.llama_cpp.engine",
        packages=("llama-cpp-python",),
        builds=builds,
        smoke_test=SMOKE_TEST,
        gpu_test="import llama_cpp as l; l.llama_backend_init(); "
        "assert l.llama_supports_gpu_offload(), 'the build finds no GPU'",
        instructions=INSTRUCTIONS,
        installs_itself=True,
    ),
    settings={
        "flash_attention": rules.FLASH_ATTENTION,
        "lora": rules.LORA,
        "quantise": rules.QUANTISE,
        "cpu_experts": Setting(
            int, "Layers of a mixture whose experts stay on the CPU.", 0, 10_000, ("n_cpu_moe",)
        ),
        **tunables.SETTINGS,
    },
    tunables=tunables.tunables,
    offload_worth=0.6,
    aliases=("llamacpp", "llama-cpp", "llama_cpp", "llamacpp_hf"),
)

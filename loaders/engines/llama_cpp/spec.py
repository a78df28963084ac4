"""What llama.cpp runs, and how it is built for each machine."""

from loaders.registry import Build, Compile, Fit, Hardware, LoaderSpec, Misfit, ModelFacts

WHEELS = "https://abetlen.github.io/llama-cpp-python/whl"
REPACKED_ARCHITECTURES = ("llama", "mistral")

CMAKE_OVERRIDES = """
# The binding forces this library on, past any -D. Nothing here calls it.
set(LLAMA_BUILD_COMMON OFF)

# A lone reply on 16-bit weights waits for memory in the dot products of vec.cpp. Prefetching a
# few rows ahead shortens the wait and changes no result.
if(PROJECT_NAME STREQUAL "llama_cpp" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
   AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  cmake_language(DEFER CALL set_source_files_properties
    vendor/llama.cpp/ggml/src/ggml-cpu/vec.cpp TARGET_DIRECTORY ggml-cpu PROPERTIES COMPILE_FLAGS
    "-fprefetch-loop-arrays --param prefetch-latency=2000 --param simultaneous-prefetches=1000")
endif()
"""


def assess(model: ModelFacts, hardware: Hardware) -> Fit | Misfit:
    if model.format == "gguf":
        return Fit(100, "GGUF is llama.cpp's own format.")
    if model.format != "safetensors":
        return Misfit(f"It reads GGUF, and the {model.format} format cannot be repacked as GGUF.")
    if model.architecture not in REPACKED_ARCHITECTURES:
        return Misfit(
            f"It reads GGUF, and the {model.architecture} architecture cannot be repacked as GGUF."
        )
    if hardware.gpus:
        return Fit(40, "It runs a cached GGUF copy of the same weights.", repack=True)
    reason = "It runs a cached GGUF copy of the same weights, which is the fastest way on a CPU."
    return Fit(80, reason, repack=True)


def builds(hardware: Hardware) -> list[Build]:
    native, prebuilt = _compiled("native"), _prebuilt("cpu")
    features = hardware.cpu_features
    if hardware.cpu_arch != "x86_64" or "avx512f" in features:
        cpu = [native, prebuilt]  # the makers' wheel leaves this CPU's best instructions unused
    elif "avx2" in features:
        cpu = [prebuilt, native]
    else:
        cpu = [native]  # the makers' wheel would stop at an illegal instruction
    return [*_gpu_builds(hardware), *cpu]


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
        "cu124": driver >= 12.4 and oldest >= 6.0,
        "cu121": driver >= 12.1 and oldest >= 6.0,
        "cu118": driver >= 11.8 and oldest >= 6.0 and newest <= 8.9,
    }
    wheels = [_prebuilt(flavour) for flavour, fits in fitting.items() if fits]
    return [*wheels, _compiled("cuda", "GGML_CUDA=ON", tools=("nvcc",))]


def _prebuilt(flavour: str) -> Build:
    return Build(f"prebuilt {flavour}", index=f"{WHEELS}/{flavour}")


def _compiled(flavour: str, *definitions: str, tools: tuple[str, ...] = ()) -> Build:
    recipe = Compile(
        "llama-cpp-python",
        ("GGML_NATIVE=ON", "LLAVA_BUILD=OFF", *definitions),
        overrides=CMAKE_OVERRIDES,
        tools=tools,
    )
    return Build(f"compiled {flavour}", compile=recipe)


SPEC = LoaderSpec(
    id="llama.cpp",
    engine="loaders.engines.llama_cpp.engine",
    assess=assess,
    builds=builds,
    smoke_test="import gguf, llama_cpp; llama_cpp.llama_backend_init()",
    has_run_on_gpu=False,
    splits_layers=True,
    aliases=("llamacpp", "llama-cpp", "llama_cpp", "llamacpp_hf"),
)

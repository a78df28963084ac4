import pytest

from tests.engines.cases import Case
from tests.support.product import SMALL, real_model
from tests.support.quantised import quantised
from tests.support.tiny import tiny_model

WINDOWED = {"kind": "mistral", "sliding_window": 8}
HYBRID = {"kind": "lfm2", "layer_types": ["conv", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 4}  # so rounding cannot switch them
BOTH_IN_A_LAYER = {"kind": "falcon_h1", "mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_state": 8}


def tiny(cache_type, *, can_rewind=True, **settings):
    def make(scratch):
        return tiny_model(scratch / "tiny", **settings)

    return Case("transformers", make, can_rewind, {"cache_type": cache_type})


def packed(format, kind="llama", settings=None, layers=(0, ()), **options):
    """`layers` is those on the CPU, and those on each GPU."""

    def make(scratch):
        source = tiny_model(scratch / "tiny", kind, intermediate_size=256, **EXPERTS)
        return quantised(source, scratch / format, format, **options)

    load = {"settings": settings or {}, "cpu_layers": layers[0], "gpu_layers": layers[1]}
    return Case("transformers", make, load=load, marks=(pytest.mark.gpu,) * bool(layers[1]))


def on_gpu(format, kernel=None, kind="llama", layers=(0, (2,)), **options):
    settings = {"dtype": "float16"} | ({"kernel": kernel} if kernel else {})
    return packed(format, kind, settings, layers, **options)


CASES = {
    "transformers": Case("transformers", lambda _: real_model(SMALL)),
    "transformers-q8": tiny("q8"),
    "transformers-q4": tiny("q4"),
    "gpt-2": Case("transformers", lambda _: real_model("distilbert/distilgpt2")),
    "sliding-window": tiny("f16", can_rewind=False, **WINDOWED),
    "sliding-window-q8": tiny("q8", can_rewind=False, **WINDOWED),
    "recurrent": tiny("f16", can_rewind=False, kind="mamba"),
    "hybrid-q8": tiny("q8", can_rewind=False, **HYBRID),
    "parallel-hybrid-q8": tiny("q8", can_rewind=False, **BOTH_IN_A_LAYER),
    "transformers-gptq": packed("gptq", act_order=True),
    "transformers-nf4-mixtral": packed("bitsandbytes", "mixtral"),
    "transformers-gpu-gptq-marlin": on_gpu("gptq", "marlin", act_order=True),
    "transformers-gpu-gptq-exllama": on_gpu("gptq", "exllama", sym=False),
    "transformers-gpu-gptq-torch": on_gpu("gptq", "torch", bits=3),
    "transformers-gpu-awq-marlin": on_gpu("awq", "marlin"),
    "transformers-gpu-awq-exllama-mixtral": on_gpu("awq", "exllama", "mixtral"),
    "transformers-gpu-gptq-offloaded": on_gpu("gptq", layers=(1, (1,))),
    "transformers-gpu-aqlm": on_gpu("aqlm"),
    "transformers-gpu-nf4-offloaded": on_gpu("bitsandbytes", layers=(1, (1,))),
    "transformers-gpu-int8": on_gpu("bitsandbytes", bits=8),
    "transformers-gpu-fp8": on_gpu("fp8"),
}

from tests.engines.cases import Case
from tests.support.product import SMALL, real_model
from tests.support.tiny import tiny_model

WINDOWED = {"kind": "mistral", "sliding_window": 8}
HYBRID = {"kind": "lfm2", "layer_types": ["conv", "full_attention"]}
BOTH_IN_A_LAYER = {"kind": "falcon_h1", "mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_state": 8}


def tiny(cache_type, *, can_rewind=True, **settings):
    def make(scratch):
        return tiny_model(scratch / "tiny", **settings)

    return Case("transformers", make, can_rewind, {"cache_type": cache_type})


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
}

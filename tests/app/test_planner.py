from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from modules.planning.planner import NOT_RUN_ON_GPU, ONLY_PLANNED, Installation, rank_plans
from tests.support.catalogue import usual_catalogue
from tests.support.models import (
    AQLM,
    AWQ,
    CARDS,
    EXL2,
    EXL3,
    GPTQ,
    LLAMA_8B,
    LLAMA_13B,
    LLAMA_70B,
    MIXTRAL,
    QWEN_32B,
    SOLAR_10B,
    described,
    machine,
)

SPECS = usual_catalogue().specs


def as_on_a_new_machine(spec):
    if not spec.engine:
        return Installation(ONLY_PLANNED)
    return Installation(None if spec.engine.installs_itself else "It is not installed.")


def rank(config, quantisation, hardware, installed=None, **options):
    if installed is not None:
        usual = {spec.id: as_on_a_new_machine(spec) for spec in SPECS}
        installed = usual | installed
    model, choose = described(config, quantisation), usual_catalogue().chooser()
    return rank_plans(model, hardware, options, SPECS, installed, choose=choose)


def best(*arguments, **options):
    return rank(*arguments, **options).plans[0]


def order(ranking):
    return [plan.loader.id for plan in ranking.plans]


def test_every_loader_has_a_spec():
    expected = (
        "llama.cpp transformers exllama exllamav2 exllamav3 autogptq hqq quip vllm sglang remote"
    )
    assert {spec.id for spec in SPECS} == set(expected.split())


@pytest.mark.parametrize("quantisation", [GPTQ, GPTQ | {"desc_act": True}, EXL2])
@pytest.mark.parametrize("card", ["RTX 3090", "RX 7900", "Tesla P100"])
def test_exllamav2_is_first_where_fp16_is_fast(quantisation, card):
    assert best(LLAMA_13B, quantisation, machine(card)).loader.id == "exllamav2"


@pytest.mark.parametrize("card", ["Tesla P40", "GTX 1080 Ti"])
@pytest.mark.parametrize("quantisation", [GPTQ, GPTQ | {"desc_act": True}, AWQ])
@pytest.mark.parametrize("config", [LLAMA_8B, LLAMA_13B])
def test_pascal_gets_a_repack_and_the_reasons(card, quantisation, config):
    ranking = rank(config, quantisation, machine(card))
    first, reasons = ranking.plans[0], " ".join(ranking.plans[0].reasons)
    assert (first.loader.id, first.fits) == ("llama.cpp", True)
    assert first.repack == ("approximate" if quantisation.get("desc_act") else "exact")
    assert first.settings["flash_attention"] == "off"
    assert "no fp16 kernels" in reasons
    assert "too old for flash attention" in reasons
    assert ("no AWQ kernel" in reasons) == (quantisation is AWQ)
    assert not {"exllama", "exllamav2", "exllamav3", "vllm", "sglang"} & set(order(ranking))


def test_a_card_without_tensor_cores_is_told_by_its_name():
    assert "fp16" in rank(LLAMA_8B, GPTQ, machine("GTX 1660")).rejected["exllamav2"]
    turing = best(LLAMA_8B, GPTQ, machine("RTX 2080 Ti"))
    assert (turing.loader.id, turing.settings) == ("exllamav2", {"flash_attention": "off"})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_model_runs_on_a_p40_and_never_in_bf16(dtype):
    plans = rank(LLAMA_8B | {"torch_dtype": dtype}, None, machine("Tesla P40")).plans
    assert [(plan.loader.id, plan.fits, plan.settings.get("dtype")) for plan in plans] == [
        ("llama.cpp", True, None),
        ("transformers", True, "float16"),
    ]


@pytest.mark.parametrize("card", ["MI50", "MI100", "MI210"])
def test_instinct_cards_prefer_llama_cpp_and_exllama_says_what_it_needs(card):
    loaders = order(rank(LLAMA_13B, GPTQ, machine(card)))
    assert loaders[:2] == ["llama.cpp", "exllama"]
    assert "exllamav2" in loaders
    assert "your own installation" in str(
        best(LLAMA_13B, GPTQ, machine(card), loader="exllama").reasons
    )


@pytest.mark.parametrize(
    ("config", "quantisation", "cause"),
    [
        (MIXTRAL, GPTQ, "mixtral architecture"),
        (LLAMA_8B | {"rope_scaling": {"rope_type": "llama3"}}, GPTQ, "RoPE scaling"),
        (LLAMA_8B | {"attention_bias": True}, GPTQ, "biases"),
        (LLAMA_8B, GPTQ | {"checkpoint_format": "gptq_v2"}, "gptq_v2"),
        (LLAMA_8B, GPTQ | {"bits": 8}, "8-bit"),
    ],
)
def test_exllama_v1_is_rejected_for_what_it_would_get_wrong(config, quantisation, cause):
    assert cause in rank(config, quantisation, machine("RTX 3090")).rejected["exllama"]


def test_a_10b_model_is_wholly_on_an_8_gib_card():
    plan = best(SOLAR_10B, GPTQ, machine("RTX 3070")).as_json()
    assert (plan["fits"], plan["cpu_layers"], len(plan["devices"])) == (True, 0, 1)
    assert sum(plan["memory_mib"].values()) == plan["devices"][0]["memory_mib"] < 8192


def test_a_32b_aqlm_model_is_wholly_on_two_1080_ti():
    plan = best(QWEN_32B, AQLM, machine("GTX 1080 Ti", "GTX 1080 Ti"))
    assert (plan.loader.id, plan.fits, plan.placement.uses_cpu) == ("transformers", True, False)
    assert [use.total < 11 * 1024 for use in plan.placement.gpus] == [True, True]
    assert list(plan.given_up) == ["gpu_split"]


def test_exl3_below_ampere_is_rejected_with_what_would_work():
    ranking = rank(LLAMA_8B, EXL3, machine("RTX 2080 Ti"))
    assert ranking.plans == ()
    assert "compute capability 8.0" in ranking.main_objection
    assert "A GGUF version of the model would run" in ranking.main_objection
    assert order(rank(LLAMA_8B, EXL3, machine("RTX 3090"))) == ["exllamav3"]


def test_the_estimate_is_near_the_published_figure_for_llama_2_13b():
    def total(cache_type):
        options = {"loader": "exllamav2", "ctx_size": 4096, "cache_type": cache_type}
        return best(LLAMA_13B, GPTQ, machine("RTX 3090"), **options).placement.gpus[0].total

    assert total("f16") == pytest.approx(11_653, rel=0.10)
    assert total("f16") - total("fp8") == pytest.approx(1520, rel=0.05)


@pytest.mark.parametrize(("cache_type", "mib"), [("f16", 1024), ("q8", 544), ("q4", 288)])
def test_the_cache_of_llama_3_8b(cache_type, mib):
    for plan in rank(LLAMA_8B, None, machine(), cache_type=cache_type).plans:
        assert plan.placement.ram.cache == mib


@pytest.mark.parametrize(
    ("config", "limit", "cards", "given_up"),
    [
        (LLAMA_13B, 12, 1, []),
        (LLAMA_13B, 10, 1, ["cache_type"]),
        (LLAMA_13B, 8.8, 2, ["cache_type", "ctx_size"]),
        (LLAMA_13B, 7, 2, ["gpu_split"]),
        (LLAMA_13B, 7, 1, ["cache_type", "gpu_layers"]),
        (MIXTRAL, 8, 1, ["cache_type", "cpu_experts"]),
        (MIXTRAL, 1.1, 1, ["cache_type", "cpu_experts", "gpu_layers"]),
    ],
)
def test_it_gives_things_up_in_order_and_says_so(config, limit, cards, given_up):
    hardware = machine(*["RTX 3090"] * cards)
    busy = tuple(replace(gpu, free_mib=int(limit * 1024)) for gpu in hardware.gpus)
    plan = best(config, GPTQ, replace(hardware, gpus=busy), loader="llama.cpp")
    assert (plan.fits, list(plan.given_up)) == (True, given_up)
    assert set(plan.given_up.values()) <= set(plan.reasons)


def test_what_does_not_fit_on_the_gpu_goes_to_the_loader_that_offloads_well():
    ranking = rank(LLAMA_70B, GPTQ, machine("RTX 3090"))
    assert ranking.plans[0].loader.id == "llama.cpp"
    assert [plan.fits for plan in ranking.plans if plan.loader.id == "exllamav2"] == [False]


def test_a_lossy_repack_is_not_chosen_over_a_loader_that_suits():
    assert order(rank(LLAMA_8B, GPTQ | {"desc_act": True}, machine()))[0] == "transformers"
    assert order(rank(LLAMA_8B, GPTQ, machine()))[0] == "llama.cpp"


def test_a_slow_card_is_left_out_while_the_fast_one_is_enough():
    hardware = machine("Tesla P40", "RTX 3070")
    assert best(LLAMA_8B, EXL2, hardware).where == "the RTX 3070"
    assert best(LLAMA_70B, GPTQ, hardware).loader.id == "llama.cpp"


@pytest.mark.parametrize("card", ["Tesla K80", "Arc A770"])
def test_a_gpu_that_no_build_drives_leaves_the_cpu(card):
    plan = best(LLAMA_8B, None, machine(card))
    assert (plan.loader.id, plan.where) == ("llama.cpp", "the CPU")
    assert any("So it runs on the CPU" in reason for reason in plan.reasons)


def test_a_build_that_cannot_use_the_gpu_gives_way_to_one_that_can():
    installed = {"llama.cpp": Installation(unusable_gpus={"0": "it is a CPU build."})}
    first, second = rank(LLAMA_8B, None, machine("Tesla P40"), installed).plans
    assert (first.loader.id, second.where) == ("transformers", "the CPU")
    assert NOT_RUN_ON_GPU in first.reasons
    assert "Its build cannot use the Tesla P40: it is a CPU build." in second.reasons


def test_what_is_not_installed_is_rejected_on_this_machine():
    ranking = rank(LLAMA_8B, None, machine("RTX 3090"), {"llama.cpp": Installation("No compiler.")})
    assert order(ranking) == ["transformers"]
    assert (ranking.rejected["llama.cpp"], ranking.rejected["vllm"]) == (
        "No compiler.",
        "It is not installed.",
    )


def test_the_user_can_force_a_slow_plan_but_not_an_impossible_one():
    (plan,) = rank(LLAMA_13B, GPTQ, machine("Tesla P40"), loader="exllamav2").plans
    assert any("many times slower" in reason for reason in plan.reasons)
    assert rank(LLAMA_13B, GPTQ, machine("Tesla P40"), loader="exllamav3").plans == ()


def test_a_setting_that_a_loader_cannot_honour_rejects_it_by_name():
    assert "not fp8" in rank(LLAMA_8B, None, machine(), cache_type="fp8").rejected["llama.cpp"]
    assert (
        "no setting dtype" in rank(LLAMA_8B, None, machine(), dtype="float32").rejected["llama.cpp"]
    )


def test_a_split_chooses_the_gpus_and_caps_them():
    hardware = machine("RTX 3090", "RTX 3090", "RTX 3090")
    uses = best(LLAMA_13B, GPTQ, hardware, gpu_split=(4, 0, 10)).placement.gpus
    assert [use.gpu.id for use in uses] == ["0", "2"]
    assert uses[0].total <= 4096 < uses[1].total <= 10240
    with pytest.raises(LoadstoneError, match="names 2 GPUs, and the machine has 1"):
        rank(LLAMA_13B, GPTQ, machine("RTX 3090"), gpu_split=(4, 4))


def test_the_largest_context_fits_and_the_next_does_not():
    def plan(**options):
        return best(
            QWEN_32B, GPTQ, machine("RTX 3090"), loader="exllamav2", cache_type="f16", **options
        )

    largest = plan().largest_context
    assert (plan(ctx_size=largest).fits, plan(ctx_size=largest + 256).fits) == (True, False)


@given(
    config=st.sampled_from([LLAMA_8B, LLAMA_13B, QWEN_32B, MIXTRAL, {"model_type": "novel"}]),
    quantisation=st.sampled_from([None, GPTQ, AWQ, EXL2, EXL3, AQLM]),
    cards=st.tuples(st.sampled_from(list(CARDS)), st.integers(0, 3)),
    ram_gib=st.sampled_from([1, 16, 128]),
    options=st.fixed_dictionaries(
        {},
        optional={
            "ctx_size": st.sampled_from([100, 4096, 10**6]),
            "cache_type": st.sampled_from(["f16", "q8", "q4", "fp8"]),
            "gpu_layers": st.sampled_from([-1, 0, 5, 999]),
        },
    ),
)
def test_every_loader_is_answered_for_and_what_was_set_is_kept(
    config, quantisation, cards, ram_gib, options
):
    ranking = rank(
        config, quantisation, machine(*[cards[0]] * cards[1], ram_gib=ram_gib), **options
    )
    assert sorted([*order(ranking), *ranking.rejected]) == sorted(spec.id for spec in SPECS)
    assert [plan.fits for plan in ranking.plans] == sorted(
        (p.fits for p in ranking.plans), reverse=True
    )
    layers = config.get("num_hidden_layers", 1)
    for plan in ranking.plans:
        on_gpus = sum(use.layers for use in plan.placement.gpus)
        assert plan.reasons
        assert bool(plan.shortfall) != plan.fits
        assert on_gpus + plan.placement.ram.layers == layers
        assert options.get("ctx_size", plan.ctx_size) == plan.ctx_size
        assert options.get("cache_type", plan.cache_type) == plan.cache_type
        if cards[1] and "gpu_layers" in options:
            assert on_gpus == min(options["gpu_layers"] % 1000, layers)


def test_a_small_second_gpu_makes_no_plan_worse():
    alone = machine("RX 7900")
    for mib in (512, 2048, 4096):
        small = replace(alone.gpus[0], name="iGPU", vram_mib=mib, free_mib=mib // 4, id="1")
        both = best(LLAMA_70B, GPTQ, replace(alone, gpus=(*alone.gpus, small)))
        assert both.placement == best(LLAMA_70B, GPTQ, alone).placement


def test_a_slow_card_that_holds_the_model_is_used_alone():
    assert best(QWEN_32B, GPTQ, machine("RTX 3070", "Tesla P40")).where == "the Tesla P40"


def test_apples_memory_is_counted_once():
    hardware = machine("M2", os="macos", ram_gib=16)
    hardware = replace(hardware, gpus=(replace(hardware.gpus[0], free_mib=16384),))
    for plan in rank(LLAMA_8B, None, hardware).plans:
        assert (
            not plan.fits
            or sum(use.total for use in (*plan.placement.gpus, plan.placement.ram)) < 16384
        )


def test_when_nothing_fits_the_closest_plan_is_first():
    first, *_, last = rank(MIXTRAL, None, machine("RTX 3090")).plans
    assert (first.fits, first.placement.uses_cpu, last.placement.uses_cpu) == (False, True, False)


def test_a_model_that_needs_its_own_code_has_no_plan():
    config = LLAMA_8B | {"model_type": "chatglm", "auto_map": {"AutoModelForCausalLM": "a.B"}}
    assert "--trust-remote-code" in rank(config, None, machine()).rejected["transformers"]


def test_an_approximate_repack_is_not_taken_while_a_native_loader_is_one_click_away():
    absent = Installation("It is not installed.", is_offered=True)
    waiting = rank(LLAMA_13B, EXL2, machine("RTX 3090"), {"exllamav2": absent})
    assert (waiting.plans, waiting.offered.loader.id) == ((), "exllamav2")
    assert "approximate" in waiting.rejected["llama.cpp"]
    for hardware, installation, options in (
        (machine("RTX 3090"), absent, {"loader": "llama.cpp"}),
        (machine("RTX 3090"), Installation("It could not be installed."), {}),
        (machine("Tesla P40"), absent, {}),
        (machine(), absent, {}),
    ):
        plan = best(LLAMA_13B, EXL2, hardware, {"exllamav2": installation}, **options)
        assert (plan.loader.id, plan.repack) == ("llama.cpp", "approximate")
    assert best(LLAMA_13B, GPTQ, machine("RTX 3090"), {"exllamav2": absent}).repack == "exact"


def test_a_loader_without_its_extra_packages_is_rejected_only_where_they_are_needed():
    lacking = {"transformers": Installation(lacks="There was no compiler.")}
    assert "no compiler" in rank(LLAMA_8B, GPTQ, machine(), lacking).rejected["transformers"]
    assert "transformers" in order(rank(LLAMA_8B, None, machine(), lacking))


def test_the_context_ends_at_a_window_that_the_repack_lacks_and_grows_with_rope_scaling():
    windowed = LLAMA_8B | {"model_type": "mistral", "sliding_window": 4096}
    plan = best(windowed, None, machine())
    assert (plan.loader.id, plan.ctx_size, plan.largest_context) == ("llama.cpp", 4096, 4096)
    assert plan.given_up == {}
    assert best(windowed, None, machine(), ctx_size=8192).loader.id == "transformers"
    stretched = best(LLAMA_13B, GPTQ, machine(), compress_pos_emb=2)
    assert (stretched.ctx_size, stretched.largest_context) == (8192, 8192)
    assert "ramble" not in str(stretched.reasons)


def test_a_fast_kernel_is_given_up_when_the_plan_itself_puts_layers_on_the_cpu():
    roomy, tight = (
        best(LLAMA_13B, GPTQ, machine(card), loader="transformers", ctx_size=4096)
        for card in ("RTX 3090", "RTX 3070")
    )
    assert (roomy.settings["kernel"], tight.settings["kernel"]) == ("marlin", "torch")
    assert "cannot have layers on the CPU" in str(tight.reasons)


def test_on_instinct_cards_exllama_comes_before_an_approximate_repack():
    ranking = rank(LLAMA_13B, GPTQ | {"desc_act": True}, machine("MI100"))
    assert order(ranking)[:2] == ["exllama", "llama.cpp"]

"""When the planner takes vLLM or SGLang, and how it shares a model out for them."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.protocol import Progress
from loaders.registry import find_loaders
from loaders.servers import Layout, layout_of
from modules.environments.shelf import Shelf
from modules.planning.options import load_settings, parse_options
from modules.planning.planner import NOT_RUN_ON_GPU, rank_plans
from modules.planning.servers import NOT_A_SERVER
from modules.progress import TerminalProgress
from modules.serving.installations import Installations
from tests.support.models import AWQ, GPTQ, LLAMA_8B, LLAMA_70B, QWEN_32B, described, machine

SPECS = find_loaders()
SERVERS = [spec for spec in SPECS if spec.server]
CLUSTER = {"nodes": 2, "head_address": "10.0.0.1:7000"}
ONE_CARD = machine("RTX 3090")


def rank(config=LLAMA_8B, scheme=GPTQ, hardware=ONE_CARD, **options):
    return rank_plans(described(config, scheme), hardware, options, SPECS)


@pytest.mark.parametrize("scheme", [None, GPTQ, AWQ])
def test_they_come_first_for_throughput_and_otherwise_last(scheme):
    first, second, third, *_ = rank(scheme=scheme, throughput=True).plans
    assert (first.loader.id, second.loader.id) == ("vllm", "sglang")
    assert "You asked for throughput" in first.reasons[0]
    assert NOT_RUN_ON_GPU in first.reasons
    assert NOT_A_SERVER in third.reasons
    fitting = [plan.loader for plan in rank(scheme=scheme).plans if plan.fits]
    assert {spec.id for spec in fitting[-2:]} == {"vllm", "sglang"}


def test_a_plan_says_what_it_cannot_honour():
    def lacks(**options):
        return next(r for r in rank(**options).plans[0].reasons if "cannot honour" in r)

    assert "mirostat_mode" in lacks(loader="vllm")
    assert "top_k" not in lacks(loader="vllm")
    assert "seed" in lacks(loader="sglang")
    assert "seed" not in lacks(loader="sglang", batch_invariant=True)


@pytest.mark.parametrize(
    ("hardware", "reason"),
    [
        (machine(), "It needs an NVIDIA GPU."),
        (machine("Tesla P40"), "the Tesla P40 has 6.1"),
        (machine("RX 7900"), "add it as a remote model"),
        (machine("RTX 3090", os="windows"), "only on Linux"),
        (machine("RTX 3090", cuda_version=12.8), "a driver for CUDA 13"),
    ],
)
def test_a_machine_that_does_not_qualify_neither_plans_nor_installs(hardware, reason, tmp_path):
    ranking = rank(hardware=hardware, throughput=True)
    for spec in SERVERS:
        assert reason in ranking.rejected[spec.id]
        assert not Shelf(spec, hardware, tmp_path).recipes
        status = Installations(lambda: SPECS, hardware, tmp_path).status(spec)
        assert reason in status
        assert "Not yet run on a GPU" in status


def test_one_good_card_is_enough_to_install_them_with_their_cuda_libraries(tmp_path):
    for spec in SERVERS:
        (recipe,) = Shelf(spec, machine("Tesla P40", "RTX 3090"), tmp_path).recipes
        pinned = {pin.partition("==")[0] for pin in recipe.pins}
        assert pinned >= {*spec.engine.packages, "nvidia-cublas", "nvidia-nccl-cu13", "triton"}


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({"scheme": GPTQ | {"sym": False}}, "only symmetric"),
        ({"scheme": GPTQ | {"bits": 3}}, "4 or 8 bits"),
        ({"scheme": AWQ | {"group_size": 16}}, "groups of 32, 64 or 128"),
        ({"ctx_size": 9000}, "no further than the model's 8192"),
        ({"quantise": "8bit"}, "only an unquantised model"),
        ({"lora": "adapter.gguf"}, "PEFT adapters"),
        ({"hardware": machine("RTX 3090", "RTX 5090"), "gpu_split": (20, 20)}, "of one kind"),
        ({"head_address": "10.0.0.1"}, "Set nodes too"),
        (CLUSTER | {"nodes": 33}, "32 layers cannot be cut into 33"),
        *(
            ({"nodes": 2, "head_address": address}, "IPv4 address")
            for address in ("", "0.0.0.0", "127.0.0.1", "head; true", "10.0.0.1:70000", "10.0.0")
        ),
    ],
)
def test_what_they_would_refuse_is_refused_first(case, reason):
    rejected = rank(**case).rejected
    assert all(reason in rejected[spec.id] for spec in SERVERS)


@given(
    config=st.sampled_from([LLAMA_8B, QWEN_32B, LLAMA_70B]),
    scheme=st.sampled_from([None, GPTQ]),
    gpus=st.integers(1, 16),
    nodes=st.integers(1, 4),
)
def test_a_layout_uses_every_gpu_and_divides_the_heads(config, scheme, gpus, nodes):
    layout = layout_of(described(config, scheme), gpus, nodes)
    ways, cached = layout.tensor, config["num_key_value_heads"]
    assert layout.gpus == gpus * nodes
    assert gpus % ways == config["num_attention_heads"] % ways == 0
    assert cached % ways == 0 or ways % cached == 0


@pytest.mark.parametrize(
    ("config", "scheme", "gpus", "layout"),
    [
        (LLAMA_70B, None, 8, Layout(8, 1)),
        (LLAMA_70B, None, 6, Layout(2, 3)),
        (QWEN_32B, None, 5, Layout(1, 5)),  # 5 divides its 40 heads, but not the 8 of its cache
        (LLAMA_8B | {"intermediate_size": 11008}, GPTQ, 4, Layout(2, 2)),  # 86 groups
    ],
)
def test_what_cannot_be_shared_runs_in_stages(config, scheme, gpus, layout):
    assert layout_of(described(config, scheme), gpus) == layout


def test_the_other_nodes_gpus_are_counted():
    two = machine("RTX 3090", "RTX 3090")
    assert not rank(LLAMA_70B, None, two, loader="vllm").plans[0].fits
    plan = rank(LLAMA_70B, None, two, **CLUSTER | {"nodes": 4}).plans[0]
    assert plan.fits
    assert plan.summary.startswith("vllm on 2 RTX 3090 in each of 4 machines")
    assert "It uses 8 GPUs in 4 machines" in " ".join(plan.reasons)
    assert 1 < 8 * plan.placement.gpus[0].weights * 2**20 / described(LLAMA_70B).weights.total < 1.1


def test_throughput_takes_the_like_gpus_that_are_free_and_keeps_to_gpu_split():
    hardware = machine("RTX 3090", "RTX 3090", "RTX 3090", "RTX 3070")
    busy = replace(hardware.gpus[1], free_mib=9000)
    hardware = replace(hardware, gpus=(hardware.gpus[0], busy, *hardware.gpus[2:]))
    plan = rank(hardware=hardware, throughput=True).plans[0]
    assert (list(plan.placement.mib_by_gpu), plan.given_up) == (["0", "2"], {})
    limited = rank(hardware=hardware, throughput=True, gpu_split=(16,)).plans[0]
    assert 14 * 1024 < limited.placement.mib_by_gpu["0"] < 16 * 1024


def test_only_the_command_line_can_open_a_port():
    assert parse_options(CLUSTER, SPECS, command_line=True) == CLUSTER
    assert parse_options(CLUSTER | {"nnodes": 2}, SPECS) == {}
    assert not CLUSTER.keys() & load_settings(SPECS).keys()


def test_the_other_nodes_commands_are_printed_whole_and_once(capsys):
    notice = "On node 2, run:\n" + "word " * 100
    with TerminalProgress() as progress:
        for stage in ("Starting", "Starting", "Waiting"):
            progress(Progress(stage, notice=notice))
    assert capsys.readouterr().err == f"{notice}\nStarting\nWaiting\n"

import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest

from loaders.errors import LoadstoneError
from loaders.hardware import Gpu
from loaders.registry import find_loaders
from modules.planning import gpus
from modules.planning.cores import Cores
from modules.planning.machine_file import describe_machine, read_machine
from modules.planning.probe import count_cores, find_cores, measure_ram
from modules.services import Services
from tests.support.models import machine

GIB = 2**30


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.fixture
def nvidia_driver(monkeypatch):
    """Three cards behind pynvml's own names: a P40, a lost one, and one that shares the RAM."""

    def per_card(*answers):
        def ask(index):
            if answers[index] is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return answers[index]

        return ask

    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlSystemGetCudaDriverVersion": lambda: 12040,
        "nvmlDeviceGetHandleByIndex": per_card(0, None, 2),
        "nvmlDeviceGetName": per_card("Tesla P40", None, "GB10"),
        "nvmlDeviceGetUUID": per_card("GPU-aa", None, "GPU-cc"),
        "nvmlDeviceGetCudaComputeCapability": per_card((6, 1), None, (12, 1)),
        "nvmlDeviceGetMemoryInfo": per_card(SimpleNamespace(total=24 * GIB, free=GIB), None, None),
    }
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)


@pytest.mark.usefixtures("nvidia_driver")
def test_nvidia_cards_are_read_and_a_lost_one_hides_no_other():
    p40 = Gpu("nvidia", "Tesla P40", "6.1", 24576, 1024, "GPU-aa")
    shared = Gpu("nvidia", "GB10", "12.1", 9, 7, "GPU-cc")
    assert gpus.find_nvidia_gpus((9, 7)) == ((p40, shared), 12.4)


@pytest.mark.usefixtures("nvidia_driver")
@pytest.mark.parametrize(
    ("visible", "ids"),
    [("2,0", ["GPU-cc", "GPU-aa"]), ("GPU-c", ["GPU-cc"]), ("", []), ("-1,0", [])],
)
def test_hidden_cards_stay_hidden(monkeypatch, visible, ids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.id for gpu in gpus.find_nvidia_gpus((0, 0))[0]] == ids


def test_amd_cards_are_read_from_the_driver(tmp_path):
    nodes, card = "class/kfd/kfd/topology/nodes", "class/drm/renderD128/device"
    files = {
        f"{nodes}/0/properties": "gfx_target_version 0",
        f"{nodes}/2/properties": "gfx_target_version 90010\ndrm_render_minor 128",
        f"{nodes}/10/properties": "gfx_target_version 110000\ndrm_render_minor 129",
        f"{card}/mem_info_vram_total": 64 * GIB,
        f"{card}/mem_info_vram_used": GIB,
        f"{card}/product_name": "MI210",
        "bus/pci/devices/a/class": "0x038000",
        "bus/pci/devices/a/vendor": "0x1002",
        "bus/pci/devices/b/class": "0x040300",
        "bus/pci/devices/b/vendor": "0x10de",
    }
    first, second = gpus.find_amd_gpus(write_files(tmp_path, files))
    assert (first, second.arch) == (Gpu("amd", "MI210", "gfx90a", 65536, 64512, "0"), "gfx1100")
    assert gpus.variables_showing((second,))["ROCR_VISIBLE_DEVICES"] == "1"
    assert gpus.vendors_on_the_bus(tmp_path) == {"amd"}


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    "files",
    [
        {
            "cpu.max": "250000 100000",
            "memory.max": GIB // 2,
            "memory.stat": "anon 104857600\nfile 9999999",
        },
        {
            "cpu/cpu.cfs_quota_us": 250000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": GIB // 2,
            "memory/memory.stat": "total_rss 104857600\ntotal_cache 9999999",
        },
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert count_cores(tmp_path) == 64
    write_files(tmp_path / "fs/cgroup", files)
    assert (count_cores(tmp_path), measure_ram(tmp_path)) == (3, (512, 412))


def version_1(group, quota):
    folder = f"fs/cgroup/cpu/{group}"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


def each_cpu(name, values):
    return {f"devices/system/cpu/cpu{cpu}/{name}": value for cpu, value in enumerate(values)}


PAIRS = each_cpu("topology/thread_siblings_list", [f"{n & ~1}-{n | 1}" for n in range(16)])


@pytest.mark.parametrize(
    ("files", "allowed", "expected"),
    [
        ({"fs/cgroup/a/cpu.max": "300000 100000", "fs/cgroup/a/b/cpu.max": "max 100000"}, 16, 3),
        ({"fs/cgroup/a/cpu.max": "800000 100000", "fs/cgroup/a/b/cpu.max": "100000 50000"}, 16, 2),
        ({"fs/cgroup/another/cpu.max": "100000 100000"}, 16, 16),
        ({"fs/cgroup/cpu.max": "110000 100000"}, 16, 1),
        ({"fs/cgroup/cpu.max": "150000 100000"}, 16, 2),
        ({"fs/cgroup/cpu.max": "20000 100000"}, 16, 1),
        ({"fs/cgroup/cpu.max": "800000 100000"}, 2, 2),
        (version_1("", -1) | version_1("c", 400000) | version_1("c/d", -1), 16, 4),
        (version_1("", -1) | version_1("c/d", 200000), 16, 2),
        (PAIRS, 16, (8, 8, 16)),
        (PAIRS, 3, (2, 2, 3)),
        (PAIRS | {"fs/cgroup/cpu.max": "1000000 100000"}, 16, (8, 8, 10)),
        (PAIRS | {"devices/cpu_atom/cpus": "16-22,23"}, 24, (8, 16, 24)),
        ({"devices/cpu_atom/cpus": "2-9"}, 10, 10),
        (each_cpu("cpu_capacity", [414] * 4 + [1002, 1002, 1024, 1024]), 8, (4, 8, 8)),
    ],
)
def test_cores_are_counted_within_every_limit(tmp_path, monkeypatch, files, allowed, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)))
    write_files(tmp_path, {"proc/self/cgroup": "3:cpuset:/e\n2:cpu,cpuacct:/c/d\n0::/a/b"})
    write_files(tmp_path / "sys", files)
    counts = expected if isinstance(expected, tuple) else [expected] * 3
    assert find_cores(tmp_path / "sys") == Cores(*counts)


@pytest.mark.parametrize(
    ("hardware", "llama_cpp", "torch"),
    [
        (machine(), "prebuilt cpu", "torch cpu"),
        (machine(cpu_features=("avx2", "avx512f")), "compiled native", "torch cpu"),
        (machine(cpu_features=("avx",)), "compiled native", "torch cpu"),
        (machine("Tesla P40", cuda_version=13.0), "prebuilt cu124", "torch cu126"),
        (machine("RTX 5090", cuda_version=13.0), "prebuilt cu130", "torch cu130"),
        (machine("RTX 5090", cuda_version=12.8), "compiled cuda", "torch cu128"),
        (machine("RX 7900"), "prebuilt rocm72", "torch rocm7.2"),
        (machine("M2", os="macos"), "prebuilt metal", "torch default"),
    ],
)
def test_the_first_build_suits_the_machine(hardware, llama_cpp, torch):
    engines = {spec.id: spec.engine for spec in find_loaders()}
    first = [engines[name].builds(hardware)[0].name for name in ("llama.cpp", "transformers")]
    assert first == [llama_cpp, torch]


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac's GPU cannot be hidden")
def test_each_real_build_is_asked_whether_it_can_use_a_card(tmp_path):
    hardware = machine("RTX 3090")
    absent = replace(hardware, gpus=(replace(hardware.gpus[0], id="GPU-absent"),))
    installed = Services(tmp_path).advisor.installations.on(absent)
    assert installed["llama.cpp"].unusable_gpus == {"GPU-absent": "the build finds no GPU."}
    assert "CUDA" in installed["transformers"].unusable_gpus["GPU-absent"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_machine_file_however_it_was_written(tmp_path, encoding):
    values = describe_machine(machine("Tesla P40"))
    values["gpus"][0] |= {"vendor": "NVIDIA", "arch": 6.1, "vram_mib": "24576", "free_mib": None}
    (tmp_path / "m.json").write_text(json.dumps(values | {"os": "Linux"}), encoding=encoding)
    assert read_machine(tmp_path / "m.json") == machine("Tesla P40")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "must be an object"),
        ("{}", "ram_mib must be"),
        ('{"ram_mib": 1, "gpus": [{"vendor": "3dfx"}]}', r"gpus\[0\]\.vendor must be nvidia, amd"),
        ('{"ram_mib": 1, "gpus": [{"vendor": "nvidia", "arch": "pascal"}]}', 'like "8.6"'),
        ('{"ram_mib": 1, "gpus": [{"vendor": "nvidia", "arch": "61"}]}', 'like "8.6"'),
        ('{"ram_mib": 1, "gpus": [{"vendor": "apple", "vram_mib": "8 GB"}]}', "vram_mib must be"),
    ],
)
def test_a_bad_machine_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(LoadstoneError, match=cause):
        read_machine(tmp_path / "m.json")


def test_a_described_mac_with_an_apple_gpu_is_not_an_intel_one(tmp_path):
    gpu = '{"vendor": "apple", "name": "M2", "arch": "m2", "vram_mib": 9}'
    (tmp_path / "m.json").write_text(f'{{"os": "macos", "ram_mib": 9, "gpus": [{gpu}]}}')
    assert read_machine(tmp_path / "m.json").cpu_arch == "arm64"

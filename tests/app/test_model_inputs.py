"""Damaged and outsized models, machines and locks, through inspection and planning."""

import io
import json
import os
import pickle
import struct
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from loaders.model_folder import DEPTH_LIMIT, FILE_LIMIT
from loaders.registry import find_loaders
from loaders.repack.pickles import read_pickle
from loaders.weight_headers import HEADER_LIMIT
from modules.library import catalog
from modules.library.address import Address
from modules.library.catalog import Broken, Library
from modules.library.facts import gguf_facts
from modules.library.gguf_header import GgufHeader, read_gguf_start, read_gguf_tokens
from modules.library.inspection import inspect_model
from modules.library.offers import choose_files
from modules.library.sources import note_for, noted_hashes, source_of
from modules.pinning.lockfile import parse_lock
from modules.planning.gpus import find_amd_gpus
from modules.planning.machine_file import describe_machine, read_machine
from modules.planning.planner import rank_plans
from modules.planning.probe import count_cores, measure_ram
from modules.receipts.options import options_for
from tests.support.damage import (
    damaged_bytes,
    damaged_documents,
    read_or_refused,
    refusal_under_cap,
)
from tests.support.model_files import (
    LOCK,
    encoded,
    one_damaged,
    saved,
    torch_zip,
    write_folder,
)
from tests.support.models import (
    AQLM,
    AWQ,
    EXL2,
    EXL3,
    GPTQ,
    LLAMA_8B,
    MIXTRAL,
    described,
    machine,
    safetensors_bytes,
    with_header,
    write_gguf,
)

SPECS = find_loaders()
MACHINES = machine(), machine("RTX 3070", "RTX 3090")
STEM = "model.layers.0.mlp.up_proj"
SMALL = {"num_hidden_layers": 2}
WINDOWS = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = (
    LLAMA_8B | SMALL | {"architectures": ["LlamaForCausalLM"], "rope_scaling": {"type": "yarn"}},
    MIXTRAL | SMALL | {"first_k_dense_replace": 1, "kv_lora_rank": 8, "num_kv_shared_layers": 0},
    {"model_type": "gemma3", "text_config": LLAMA_8B | SMALL | WINDOWS | {"head_dim": 64}},
    LLAMA_8B | SMALL | {"model_type": "jamba", "attn_layer_period": 2, "mamba_d_state": 16},
)
SCHEMES = (
    *(GPTQ, AWQ, EXL2, EXL3, AQLM),
    {"w_bit": 4, "q_group_size": 64},
    {"quant_method": "hqq", "quant_config": {"weight_quant_params": {"nbits": 4, "group_size": 8}}},
    {"quant_method": "compressed-tensors", "config_groups": {"0": {"weights": {"num_bits": 4}}}},
)
LAYERS = (
    {"weight": ("F16", 4, 4)},
    {"qweight": ("I32", 4, 8), "qzeros": ("I32", 2, 1), "scales": ("F16", 2, 8)},
    {"codes": ("I8", 4), "codebooks": ("F16", 1, 2, 1, 2)},
)
WEIGHTS = [safetensors_bytes({f"{STEM}.{k}": v for k, v in each.items()}) for each in LAYERS]
GGUF_KEYS = {
    "llama.block_count": 2,
    "llama.context_length": 4096,
    "llama.embedding_length": 64,
    "llama.attention.head_count": 4,
    "llama.attention.head_count_kv": [0, 2],
    "llama.attention.key_length": 16,
    "llama.attention.sliding_window": 16,
    "llama.attention.sliding_window_pattern": 2,
    "llama.expert_count": 4,
    "llama.ssm.state_size": 8,
}
MODULES = [
    {"type": f"sentence_transformers.models.{kind}", "path": path}
    for kind, path in (("Transformer", ""), ("Pooling", "1_Pooling"), ("Dense", "2_Dense"))
]
EMBEDDER = {
    "modules.json": MODULES,
    "1_Pooling/config.json": {"word_embedding_dimension": 8, "pooling_mode": ["mean"]},
    "2_Dense/config.json": {"in_features": 8, "out_features": 4, "activation_function": "a.Tanh"},
    "sentence_bert_config.json": {"max_seq_length": 128, "do_lower_case": False},
    "config_sentence_transformers.json": {"prompts": {"a": "b"}, "default_prompt_name": "a"},
}


def as_torch_saves(values, **options):
    torch.save(values, file := io.BytesIO(), **options)
    return file.getvalue()


TENSORS = {f"{STEM}.{part}": torch.ones(2, 8) for part in ("qweight", "scales", "qzeros")}
TENSORS |= {STEM: {"W_q": torch.ones(2), "nbits": 4, "shape": torch.Size([2])}}
ZIPPED = as_torch_saves(TENSORS)
PICKLE = zipfile.ZipFile(io.BytesIO(ZIPPED)).read("archive/data.pkl")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs") / "model"


@pytest.fixture(scope="module")
def sound_gguf(tmp_path_factory):
    keys = GGUF_KEYS | {"general.alignment": 32, "split.count": 1}
    return write_gguf(tmp_path_factory.mktemp("gguf") / "m.gguf", keys=keys).read_bytes()


def check_plans(facts, machines=MACHINES):
    """Every loader gets a plan that can be shown, or a reason."""
    for hardware in machines if facts else ():
        ranking = rank_plans(facts, hardware, {}, SPECS)
        assert len(ranking.plans) + len(ranking.rejected) == len(SPECS)
        for plan in ranking.plans:
            shown = plan.as_json()
            json.dumps(shown, allow_nan=False, ensure_ascii=False).encode()
            assert min(shown["memory_mib"].values()) >= 0 < plan.ctx_size


def inspected(folder, files, name=""):
    model = read_or_refused(inspect_model, "m", write_folder(folder, files) / name)
    check_plans(model and model.facts)
    return model


@pytest.mark.parser
@given(st.data())
def test_any_gguf_is_planned_for_or_refused(scratch, sound_gguf, data):
    content = data.draw(damaged_bytes(sound_gguf))
    inspected(scratch, {"m.gguf": content}, "m.gguf")
    assert len(read_gguf_tokens(scratch / "m.gguf", 2)) <= 2
    read_or_refused(gguf_facts, read_gguf_start(content), len(content))


@pytest.mark.parser
@given(damaged_documents(GGUF_KEYS | {"tokenizer.ggml.tokens": 9}), st.booleans())
def test_any_values_of_a_gguf_are_planned_for_or_refused(values, is_on_a_hub):
    if isinstance(values, dict):
        sizes = {} if is_on_a_hub else {"blk.0.a": 64, "blk.1.a_exps.b": 64}
        header = GgufHeader(values | {"general.architecture": "llama"}, sizes)
        check_plans(read_or_refused(gguf_facts, header, 2**20))


@pytest.mark.parser
@given(
    damaged_bytes(*WEIGHTS)
    | damaged_documents(*(json.loads(each[8:].rstrip(b"\0")) for each in WEIGHTS)).map(
        lambda table: with_header(table) + bytes(256)
    )
)
def test_any_safetensors_header_is_planned_for_or_refused(scratch, content):
    inspected(scratch, {"config.json": CONFIGS[0], "model.safetensors": content})


@pytest.mark.parser
@given(saved({"metadata": {}, "weight_map": {"a": "m-00001-of-00002.safetensors", "b": "b.bin"}}))
@example({"weight_map": {"a": "../outside.safetensors"}})
@example({"weight_map": {"a": "..\\outside.safetensors"}})
@example({"weight_map": {"a": ".."}})
def test_any_index_names_only_files_of_its_own_folder(scratch, index):
    scratch.with_name("outside.safetensors").write_bytes(WEIGHTS[0])
    files = {"config.json": CONFIGS[0], "model.safetensors.index.json": index}
    for shards in (0, 2):
        files |= {f"m-0000{n + 1}-of-00002.safetensors": WEIGHTS[0] for n in range(shards)}
        model = read_or_refused(inspect_model, "m", write_folder(scratch, files))
        assert not model or {file.resolve().parent for file in model.files} == {scratch}


@pytest.mark.parser
@given(saved(*CONFIGS), st.sampled_from(WEIGHTS[:2]))
def test_any_config_is_planned_for_or_refused(scratch, config, weights):
    inspected(scratch, {"config.json": config, "model.safetensors": weights})


@pytest.mark.parser
@given(saved(*SCHEMES), st.sampled_from([*WEIGHTS[1:], safetensors_bytes({"a": ("U8", 1)})]))
def test_any_quantisation_settings_are_planned_for_or_refused(scratch, settings, weights):
    files = {"config.json": CONFIGS[0], "quantize_config.json": settings, "m.safetensors": weights}
    inspected(scratch, files)


@pytest.mark.parser
@given(
    damaged_bytes(ZIPPED, as_torch_saves(TENSORS, _use_new_zipfile_serialization=False))
    | damaged_bytes(PICKLE).map(lambda pickled: torch_zip(pickled, storages="0123"))
)
def test_any_pickle_is_skimmed_and_read_or_refused(scratch, content):
    inspected(scratch, {"config.json": CONFIGS[0], "pytorch_model.bin": content})
    for _, value in read_or_refused(read_pickle, scratch / "pytorch_model.bin") or ():
        if hasattr(value, "offset"):
            assert read_or_refused(value.read) is None or value.offset + value.size <= len(content)


@pytest.mark.parser
@given(one_damaged(EMBEDDER))
def test_any_embedding_pipeline_is_planned_for_or_refused(scratch, files):
    inspected(scratch, files | {"config.json": CONFIGS[0], "model.safetensors": WEIGHTS[0]})


@pytest.mark.parametrize("path", ["../1_Pooling", "..\\1_Pooling", "1_a/../../1_Pooling", None])
def test_no_step_of_a_pipeline_is_read_from_outside_its_folder(tmp_path, path):
    pooling = EMBEDDER["1_Pooling/config.json"]
    outside = write_folder(tmp_path / "1_Pooling", {"config.json": pooling})
    files = {"config.json": CONFIGS[0], "model.safetensors": WEIGHTS[0], "1_a/config.json": pooling}
    for place, is_read in ((path or str(outside), False), ("1_a", True)):
        files["modules.json"] = [MODULES[0], MODULES[1] | {"path": place}]
        assert bool(inspected(tmp_path / "model", files)) == is_read


@pytest.mark.parser
@given(
    one_damaged(
        {
            "manifests/host/library/m/8b": {
                "layers": [
                    {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:1"}
                ]
            },
            f"o/{note_for(Path('m.gguf')).name}": {
                "source": {"repo": "o/m", "commit": "1" * 40, "path": "m.gguf"},
                "files": {"m.gguf": {"sha256": "0" * 64, "stamp": [1, 2]}},
            },
        }
    )
)
def test_any_manifest_or_note_names_only_files_beside_it(scratch, sound_gguf, files):
    write_folder(scratch, files | {"blobs/sha256-1": sound_gguf, "o/m.gguf": sound_gguf})
    model = scratch / "o/m.gguf"
    source_of(model, [model], is_proved=True)
    named = [*Library([scratch]).paths().values(), *noted_hashes(model, even_if_touched=True)]
    assert all(path.resolve().is_relative_to(scratch) for path in named)


PARTS = "config.json modules.json 1_a a.safetensors a.gguf a-00002-of-00002.gguf a.pt a.py".split()
HUB_NAMES = st.lists(st.sampled_from(PARTS), min_size=1, max_size=2).map("/".join)


@pytest.mark.parser
@given(st.lists(HUB_NAMES, unique=True), HUB_NAMES | st.just(""))
@example(["a.pt/config.json"], "a.pt")
def test_of_any_repository_only_its_own_files_are_chosen_and_no_code(names, path):
    chosen = read_or_refused(choose_files, names, Address("o/m", path=path)) or []
    assert all(name in names and not name.endswith(".py") for name in chosen)


@pytest.mark.parser
@given(saved(describe_machine(machine("RTX 3070", "Tesla P40")), describe_machine(machine("MI50"))))
def test_any_machine_file_is_planned_for_or_refused(scratch, content):
    path = write_folder(scratch, {"machine.json": content}) / "machine.json"
    if hardware := read_or_refused(read_machine, path):
        check_plans(described(CONFIGS[0], GPTQ), [hardware])


SYSTEM = {
    "fs/cgroup/cpu.max": b"250000 100000",
    "fs/cgroup/memory.max": b"536870912",
    "fs/cgroup/memory.stat": b"anon 104857600\nshmem 9",
    "devices/cpu_atom/cpus": b"0-3,8",
    "devices/system/cpu/cpu0/cpu_capacity": b"1024",
    "class/kfd/kfd/topology/nodes/1/properties": b"gfx_target_version 90010\ndrm_render_minor 1",
    "class/drm/renderD1/device/mem_info_vram_total": b"68719476736",
    "class/drm/renderD1/device/mem_info_vram_used": b"1073741824",
}


@pytest.mark.parser
@given(one_damaged(SYSTEM))
def test_whatever_the_system_says_the_machine_has_a_core(scratch, files):
    system = write_folder(scratch, files)
    total, free = measure_ram(system)
    assert count_cores(system) >= 1
    assert 0 <= free <= total
    assert all(0 <= gpu.free_mib <= gpu.vram_mib for gpu in find_amd_gpus(system))


@pytest.mark.parser
@given(saved(LOCK))
@example(encoded(LOCK))
def test_any_lock_is_refused_or_reads_back_the_same(content):
    if lock := read_or_refused(parse_lock, content, Path("a.lock")):
        assert parse_lock(lock.text.encode(), lock.path).text == lock.text
        read_or_refused(options_for, lock.making, SPECS)
    assert lock or content != encoded(LOCK)


@pytest.mark.skipif(sys.platform != "linux", reason="others have no such files")
def test_no_odd_file_or_failure_hides_the_other_models(tmp_path, monkeypatch):
    def inspect(name, *arguments, **options):
        return 1 / 0 if name == "unforeseen" else inspect_model(name, *arguments, **options)

    monkeypatch.setattr(catalog, "inspect_model", inspect)
    for name in ("good", "unforeseen", os.fsdecode(b"caf\xe9")):
        write_gguf(tmp_path / f"{name}.gguf")
    write_folder(tmp_path / "piped", {"model.safetensors": WEIGHTS[0]})
    for name in ("pipe.gguf", "pipe.bin", "piped/config.json"):
        os.mkfifo(tmp_path / name)
    for name, target in {"gone.gguf": "absent", "self.gguf": "self.gguf", "loop": "."}.items():
        (tmp_path / name).symlink_to(target)
    entries = Library([tmp_path]).scan()
    assert [each.name for each in entries if not isinstance(each, Broken)] == ["good"]
    assert "caf\ufffd.gguf is not UTF-8. Rename it" in entries[0].problem
    assert {"caf\ufffd", "piped", "unforeseen"} < {each.name for each in entries}


def gguf_start(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def holding_itself():
    values = {}
    values.update(a=values, b=values)
    return pickle.dumps(values, 2)


INSPECT = """
    from pathlib import Path
    from modules.library.inspection import inspect_model
    inspect_model("m", path if (path := Path(sys.argv[1])).suffix == ".gguf" else path.parent)
"""
UNPICKLE = """
    from pathlib import Path
    from loaders.repack.pickles import read_pickle
    read_pickle(Path(sys.argv[1]))
"""
MACHINE = """
    from pathlib import Path
    from modules.planning.machine_file import read_machine
    read_machine(Path(sys.argv[1]))
"""
LOCKED = """
    from pathlib import Path
    from modules.pinning.lockfile import read_lock
    read_lock(Path(sys.argv[1]))
"""
HUGE = 2**33
STATED_AS_HUGE = bytearray(torch_zip(b".", zipfile.ZIP_DEFLATED, storages=()))
struct.pack_into("<I", STATED_AS_HUGE, STATED_AS_HUGE.index(b"PK\1\2") + 24, 2**31)
PAST_A_LIMIT = {
    "keys": (INSPECT, "m.gguf", gguf_start(0, 2**40), HUGE, "4,096 keys"),
    "tensors": (INSPECT, "m.gguf", gguf_start(2**40, 0), HUGE, "65,536 tensors"),
    "tokens": (
        *(INSPECT, "m.gguf", gguf_start(0, 1) + struct.pack("<QIIQ", 0, 9, 8, 2**29), HUGE),
        "4,194,304 tokens",
    ),
    "a GGUF header": (
        *(INSPECT, "m.gguf", gguf_start(0, 1) + struct.pack("<Q", 2**32), HUGE),
        f"larger than {HEADER_LIMIT:,} bytes",
    ),
    "a safetensors header": (
        *(INSPECT, "model.safetensors", struct.pack("<Q", 2**32), HUGE),
        f"larger than {HEADER_LIMIT:,} bytes",
    ),
    "a config": (INSPECT, "config.json", b"{", HUGE, f"larger than {FILE_LIMIT >> 20} MiB"),
    "nesting": (INSPECT, "config.json", b"[" * 99 + b"]" * 99, 0, f"more than {DEPTH_LIMIT} deep"),
    "endless nesting": (INSPECT, "config.json", b"[" * 10**6, 0, f"more than {DEPTH_LIMIT} deep"),
    "a packed pickle": (INSPECT, "a.pt", STATED_AS_HUGE, 0, f"larger than {HEADER_LIMIT:,} bytes"),
    "a pickle's loop": (UNPICKLE, "a.pt", torch_zip(holding_itself()), 0, "1,048,576 values"),
    "a pickle's memo": (UNPICKLE, "a.pt", torch_zip(b"}r\xff\xff\xff\x7f."), 0, "states a length"),
    "a machine": (MACHINE, "m.json", b"{", HUGE, "larger than 1 MiB"),
    "a lock": (LOCKED, "a.lock", b"{", HUGE, "larger than 4 MiB"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit_the_refusal_is_quick(tmp_path, case):
    code, name, start, size, cause = PAST_A_LIMIT[case]
    folder = write_folder(tmp_path / "m", {"config.json": LLAMA_8B, name: bytes(start)})
    os.truncate(folder / name, size or len(start))
    assert cause in refusal_under_cap(code, folder / name, cpu_seconds=10)
    (folder / name).unlink()

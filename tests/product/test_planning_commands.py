import json

import pytest

from tests.support.models import GPTQ, LLAMA_13B
from tests.support.product import loadstone, reply_from
from tests.support.tiny import tiny_model

P40 = {"vendor": "nvidia", "name": "Tesla P40", "arch": "6.1", "vram_mib": 24576}


def report(*arguments, **options):
    result = loadstone(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_plan_for_another_machine_from_a_config_alone(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_13B | {"quantization_config": GPTQ}))
    (tmp_path / "p40.json").write_text(
        json.dumps({"os": "linux", "ram_mib": 32768, "cpu_cores": 8, "gpus": [P40]})
    )
    call = ("plan", tmp_path / "config.json", "--hardware", tmp_path / "p40.json")
    planned = report(*call, data=tmp_path / "data")
    assert planned["model"].items() >= {"format": "gptq", "architecture": "llama"}.items()
    first = planned["plans"][0]
    expected = {"loader": "llama.cpp", "repack": "exact", "ctx_size": 4096, "cache_type": "f16"}
    assert first.items() >= (expected | {"fits": True, "cpu_layers": 0}).items()
    assert (first["devices"][0]["name"], first["memory_mib"]["cache"]) == ("Tesla P40", 3200)
    assert "fp16" in {each["loader"]: each["reason"] for each in planned["rejected"]}["exllamav2"]

    other_spellings = ("--loader", "ExLlamav2_HF", "--cache_8bit", "--max_seq_len", 2048)
    text = loadstone(*call, *other_spellings, data=tmp_path / "data").stdout
    assert "1. exllamav2 on the Tesla P40, 2,048 tokens in q8" in text
    assert not (tmp_path / "data").exists()


def test_a_hub_model_is_planned_without_downloading_it(hub, tiny_llama, tmp_path):
    hub.add_folder("o/m", tiny_llama)
    planned = report("plan", "o/m", data=tmp_path, env={"HF_ENDPOINT": hub.url})
    assert (len(planned["plans"]), planned["model"]["format"]) == (2, "safetensors")
    assert hub.bytes_sent < (tiny_llama / "model.safetensors").stat().st_size / 2


def test_the_doctor_describes_this_machine_for_plan_and_names_what_to_fix(tiny_llama, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    found = report("doctor", "--model-dir", tmp_path, data=tmp_path)
    loaders = {each["loader"]: each for each in found["loaders"]}
    assert loaders["llama.cpp"]["versions"] == {"llama-cpp-python": "0.3.38"}
    assert {"AVX", "NEON"} & set(loaders["llama.cpp"]["instructions"])
    assert any("cut.gguf is truncated" in advice for advice in found["advice"])
    (tmp_path / "machine.json").write_text(json.dumps(found))
    planned = report(
        "plan",
        tiny_llama,
        "--hardware",
        tmp_path / "machine.json",
        "--gpu-layers",
        0,
        data=tmp_path,
    )
    assert planned["plans"][0]["devices"][0]["free_mib"] == found["hardware"]["free_ram_mib"]
    assert "RAM:" in loadstone("doctor", data=tmp_path).stdout


@pytest.mark.parametrize("loader", ["llama.cpp", "transformers"])
def test_the_8_bit_cache_is_used_and_shown(loader, small_model, tmp_path):
    flags = ("--loader", loader, "--cache-8bit", "--temperature", 0, "--max-tokens", 8)
    reply = reply_from(small_model, "What is the capital of France?", *flags, data=tmp_path)
    assert ("Paris" in reply["text"], reply["receipt"]["cache_type"]) == (True, "q8")


def test_near_random_output_is_a_warning_on_the_reply(tmp_path):
    flags = ("--loader", "llama.cpp", "--max-tokens", 2)
    reply = reply_from(tiny_model(tmp_path / "untrained"), "Hi", *flags, data=tmp_path)
    assert "close to random" in reply["warnings"][0]

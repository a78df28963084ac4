import json
import shutil
import socket

import pytest
import safetensors.torch

from tests.support.engines import repacked
from tests.support.product import loadstone, real_model, reply_from
from tests.support.quantised import quantised, read_tensors
from tests.support.tiny import edit_json

FRANCE = "What is the capital of France?"


def assert_one_message(result, cause, status=1):
    assert (result.returncode, result.stdout) == (status, "")
    assert result.stderr.lower().count("error:") == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_both_loaders_give_the_same_reply(small_model, tmp_path):
    flags = (small_model, FRANCE, "--temperature", 0, "--max-tokens", 7, "--seed", 1)
    default = reply_from(*flags, data=tmp_path)
    forced = reply_from(*flags, "--loader", "Transformers", data=tmp_path)
    for reply, loader in ((default, "llama.cpp"), (forced, "transformers")):
        assert reply["text"].startswith("The capital of France is Paris")
        assert (reply["finish_reason"], reply["warnings"]) == ("length", [])
        assert reply["usage"] == {"prompt_tokens": 37, "completion_tokens": 7}
        assert (reply["receipt"]["loader"], reply["receipt"]["seed"]) == (loader, 1)
    assert default["receipt"]["cache_type"] == "f16"


def test_only_the_reply_goes_to_stdout(small_model, tmp_path):
    flags = ("--preset", "precise", "--stop", " is", "--seed", 1, "--threads", 1)
    result = loadstone("run", small_model, "-", *flags, data=tmp_path, input=FRANCE)
    assert result.stdout == "The capital of France\n"
    assert "with llama.cpp on the CPU" in result.stderr


def test_a_base_model_runs_with_a_warning(tmp_path):
    reply = reply_from(real_model("distilbert/distilgpt2"), "Hi", "--max-tokens", 5, data=tmp_path)
    assert reply["receipt"]["loader"] == "transformers"
    assert "no chat template" in reply["warnings"][0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_file_however_it_was_saved(tiny_llama, tmp_path, encoding):
    source = "{% for m in messages %}\n«{{ m.content }}»\n{% endfor %}\n"
    (tmp_path / "t.jinja").write_text(source, encoding=encoding, newline="\r\n")
    flags = ("--chat-template", tmp_path / "t.jinja", "--show-prompt")
    assert reply_from(tiny_llama, "Hi", *flags, data=tmp_path)["prompt"] == "«Hi»\n"


def test_a_hub_id_is_downloaded_once_then_listed_and_run_offline(hub, tiny_llama, tmp_path):
    hub.add_folder("o/m", tiny_llama)
    online = {"data": tmp_path, "env": {"HF_ENDPOINT": hub.url}}
    flags = ("o/m", "Hi", "--seed", 1, "--max-tokens", 9)
    first = reply_from(*flags, **online)
    assert reply_from(*flags, data=tmp_path)["text"] == first["text"]
    download = loadstone("download", "https://huggingface.co/o/m/tree/main", **online)
    assert download.stdout == f"{tmp_path / 'models/o/m'}\n"
    (listed,) = json.loads(loadstone("list", "--json", data=tmp_path).stdout)["models"]
    assert (listed["name"], listed["format"]) == ("o/m", "safetensors")
    assert loadstone("list", data=tmp_path).stdout.split()[:3] == ["o/m", "safetensors", "llama"]


@pytest.fixture(scope="module")
def bad_models(tiny_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    whole = repacked(tiny_llama, folder).read_bytes()
    (folder / "cut.gguf").write_bytes(whole[:-1000])
    (folder / "novel.gguf").write_bytes(whole.replace(b"llama", b"novel", 1))
    for name in ("cut", "novel", "no-json"):
        shutil.copytree(tiny_llama, folder / name)
    (folder / "cut/model.safetensors").write_bytes(
        (tiny_llama / "model.safetensors").read_bytes()[:-9]
    )
    tensors = read_tensors(quantised(tiny_llama, folder / "awq", "awq"))
    del tensors["model.layers.1.mlp.up_proj.qzeros"]
    safetensors.torch.save_file(tensors, folder / "awq/model.safetensors")
    edit_json(folder / "novel/config.json", model_type="novel")
    (folder / "no-json/tokenizer.json").write_text("<html>")
    return folder


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "There is no model"),
        ("cut", "model.safetensors is truncated"),
        ("cut.gguf", "cut.gguf is truncated"),
        ("awq", "lacks the tensor model.layers.1.mlp.up_proj.qzeros"),
        ("novel", "no novel architecture"),
        ("novel.gguf", "unknown model architecture: 'novel'"),
        ("no-json", "tokenizer.json is not valid JSON"),
    ],
)
def test_a_bad_model_gets_one_clear_message(bad_models, tmp_path, name, cause):
    assert_one_message(loadstone("run", bad_models / name, "Hi", data=tmp_path), cause)


@pytest.mark.parametrize(("name", "cause"), [("absent", "no model"), ("novel.gguf", "'novel'")])
def test_the_server_does_not_start_on_a_bad_model(bad_models, tmp_path, name, cause):
    flags = ("--model", bad_models / name, "--port", 0, "--no-browser")
    assert_one_message(loadstone(*flags, data=tmp_path, timeout=120), cause)


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_one_message(
            loadstone("--port", port, data=tmp_path), f"Port {port} is already in use"
        )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "m"), "TEXT"),
        (("run", "m", "Hi", "--top-p", "2"), "from 0 to 1"),
        (("run", "m", "Hi", "--loader", "other"), "no loader 'other'"),
        (("download", " "), "owner/name"),
        (("lsit",), "lsit"),
    ],
)
def test_a_wrong_call_exits_with_2(tmp_path, arguments, cause):
    assert_one_message(loadstone(*arguments, data=tmp_path), cause, 2)


@pytest.mark.parametrize(("words", "is_set"), [((), True), (("false",), False), (("ON",), True)])
def test_a_switch_does_not_swallow_the_next_argument(tiny_llama, tmp_path, words, is_set):
    result = loadstone("plan", "--deterministic", *words, tiny_llama, "--json", data=tmp_path)
    assert json.loads(result.stdout)["plans"][0]["deterministic"] is is_set


def test_verbose_shows_the_traceback(tmp_path):
    assert "Traceback" in loadstone("run", "absent", "Hi", "--verbose", data=tmp_path).stderr

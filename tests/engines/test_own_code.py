"""A model's own Python runs only for a command that says so. Importing it writes a marker."""

import json
import shutil
import sys

import numpy as np
import pytest
import transformers

from loaders.engines.transformers.own_code import PACKAGE
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.errors import LoadstoneError
from loaders.runtime.engine import Run
from modules.cli.main import main
from modules.library.inspection import inspect_model
from modules.planning.options import parse_options
from modules.services import Services
from tests.support.engines import open_engine
from tests.support.models import machine
from tests.support.product import Server, loadstone, reply_from
from tests.support.tiny import edit_json

TRUSTED = {"trust_remote_code": True}
FLAG = "--trust-remote-code"
CONFIG = """
import pathlib, transformers
pathlib.Path(__file__).parent.with_name("marker").touch()
class Config(transformers.LlamaConfig):
    model_type = "novel"
"""
MODEL = """
import tokenizers, transformers
from .settings import Config
class Model(transformers.LlamaForCausalLM):
    config_class = Config
    def __init__(self, config):
        super().__init__(config)
        self.lm_head.register_forward_hook(lambda _, __, logits: 2 * logits)
class Words(transformers.TokenizersBackend):
    def __init__(self, **settings):
        words = tokenizers.models.WordLevel({"<s>": 0, "</s>": 1, "a": 2, "own": 3}, "a")
        super().__init__(tokenizer_object=tokenizers.Tokenizer(words))
"""


@pytest.fixture
def folder(tiny_llama, tmp_path, monkeypatch):
    """A Llama under another name, whose code doubles its logits."""
    folder = shutil.copytree(tiny_llama, tmp_path / "models/novel")
    (folder / "settings.py").write_text(CONFIG)
    (folder / "own.py").write_text(MODEL)
    classes = {"AutoConfig": "settings.Config", "AutoModelForCausalLM": "other/repo--own.Model"}
    edit_json(folder / "config.json", model_type="novel", auto_map=classes)
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "own.Words"]})
    # A worker has one model, and this process has many.
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    for mapping in (transformers.CONFIG_MAPPING, transformers.MODEL_FOR_CAUSAL_LM_MAPPING):
        monkeypatch.setattr(mapping, "_extra_content", dict(mapping._extra_content))
    yield folder
    for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
        del sys.modules[name]


def has_run(folder):
    return folder.with_name("marker").exists()


def logits(folder, **settings):
    return open_engine("transformers", folder, settings=settings).forward([Run(0, [5, 6], 1)])[0]


@pytest.mark.parametrize("kind", ["novel", "llama"])
def test_it_runs_only_when_trusted(folder, tiny_llama, kind):
    edit_json(folder / "config.json", model_type=kind)
    built_in = logits(tiny_llama)
    if kind == "novel":
        with pytest.raises(LoadstoneError, match=FLAG):
            logits(folder)
    else:
        assert np.array_equal(logits(folder), built_in)
    assert not has_run(folder)
    np.testing.assert_allclose(logits(folder, **TRUSTED), 2 * built_in, atol=1e-4)
    assert has_run(folder)
    assert not (folder / "__pycache__").exists()


def test_its_own_tokenizer_runs_only_when_trusted(folder):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(LoadstoneError, match="no other tokenizer"):
        Tokenizer(folder)
    assert not has_run(folder)
    assert Tokenizer(folder, is_trusted=True).encode("own") == [3]


@pytest.mark.parametrize("named", ["../settings.Config", "other/repo--absent.Config", "os.system"])
def test_no_class_comes_from_outside_its_folder(folder, named):
    (folder / "settings.py").rename(folder.with_name("settings.py"))
    edit_json(folder / "config.json", auto_map={"AutoConfig": named})
    with pytest.raises(LoadstoneError, match="downloads no code"):
        logits(folder, **TRUSTED)


@pytest.mark.known_fault("a request or a file switches on remote code")
def test_nothing_that_is_sent_or_stored_trusts_a_model(folder, tmp_path):
    services, model = Services(tmp_path / "data"), inspect_model("m", folder)
    advisor = services.advisor
    assert parse_options(TRUSTED, services.specs) == {}
    (trusted,) = advisor.advise(model, TRUSTED, machine()).loadable()
    assert trusted.settings["trust_remote_code"]

    advisor.saved_settings.set(str(folder), TRUSTED)
    with pytest.raises(LoadstoneError, match=FLAG):
        advisor.advise(model, {}, machine()).loadable()

    # A kept plan, as a stranger's backup could have it.
    edit_json(folder / "config.json", model_type="llama")
    model = inspect_model("m", folder)
    advisor.kept.accept(model, {}, trusted)
    record = advisor.kept.records.get(str(folder))
    record["entries"][0]["kept"]["options"] |= TRUSTED
    advisor.kept.records.set(str(folder), record)
    kept, *_ = advisor.advise(model, {}, machine()).loadable()
    assert (kept.loader.id, "trust_remote_code" in kept.settings) == ("transformers", False)


def test_the_flag_needs_a_model_to_be_named(tmp_path, capsys):
    assert main([FLAG, "--data-dir", str(tmp_path)]) != 0
    assert "Name it in the same command" in capsys.readouterr().err


@pytest.mark.long
def test_trust_lasts_for_one_command_and_one_model(folder, tmp_path):
    data, lock, marker = tmp_path / "data", tmp_path / "a.lock", folder.with_name("marker")
    asked = "Hi", "--temperature", 0, "--max-tokens", 4
    reply = reply_from(folder, *asked, "--trust_remote_code", data=data)
    assert reply["text"]
    assert loadstone("lock", folder, FLAG, *asked[1:], "--output", lock, data=data).returncode == 0
    assert reply_from("--lock", lock, *asked, FLAG, data=data)["text"] == reply["text"]
    other = shutil.copytree(folder, folder.with_name("other"))
    flags = "--model", folder, FLAG, "--no-ui", "--model-dir", folder.parent
    with Server(*flags, data=data) as server:
        assert server.chat("Hi", max_tokens=1).status_code == 200
        marker.unlink()
        assert FLAG in json.dumps(server.chat("Hi", model=other.name).json())
    for words in (
        ("run", folder, "Hi"),
        ("run", "--lock", lock, "Hi"),
        ("replay", reply["receipt"]["id"]),
    ):
        result = loadstone(*words, data=data)
        assert (result.returncode != 0, FLAG in result.stderr) == (True, True), result.stderr
    with Server("--no-ui", data=data) as server:  # the model used last
        assert FLAG in json.dumps(server.chat("Hi").json())
    assert not marker.exists()

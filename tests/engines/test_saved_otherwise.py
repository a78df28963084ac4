"""A model as Windows and editors leave it gives the reply of the clean one."""

import json
import shutil

import pytest

from loaders.errors import LoadstoneError
from modules.library.inspection import inspect_model
from tests.support.engines import open_engine, repacked
from tests.support.product import OFFLINE, reply_from
from tests.support.scripted import CHATML, Bench

NAME = "my models/Café 模型"
TEMPLATE = f"Déjà vu\n{CHATML}"
C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def saved_as(source, target, encoding, newline):
    shutil.copytree(source, target)
    texts = {"chat_template.jinja": TEMPLATE}
    for file in target.glob("*.json"):
        texts[file.name] = json.dumps(json.loads(file.read_bytes()), indent=1, ensure_ascii=False)
    for name, text in texts.items():
        (target / name).write_text(text, encoding, newline=newline)
    (target / "._model.safetensors").write_bytes(b"\0\5\x16\7")  # as macOS leaves on a USB stick
    return target


@pytest.fixture(scope="module")
def clean(tiny_llama, tmp_path_factory):
    return saved_as(tiny_llama, tmp_path_factory.mktemp("clean") / "tiny", "utf-8", "\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_each_reader_gives_the_same(clean, tmp_path, encoding):
    def results(folder):
        gguf = repacked(folder, folder.parent)
        engines = open_engine("transformers", folder), open_engine("llama.cpp", gguf)
        assert {engine.info.vocabulary.template for engine in engines} == {TEMPLATE}
        replies = [Bench(each).ask(max_tokens=4, ban_eos_token=True).text for each in engines]
        assert all(replies)
        return inspect_model("m", folder).facts, gguf.read_bytes(), replies

    assert results(saved_as(clean, tmp_path / NAME, encoding, "\r\n")) == results(clean)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"name": "Café"}'.encode("cp1252"), "is not UTF-8 at byte 13"),
        (b'{\r\n"model_type": "llama",\r\n}', "is not valid JSON .*line [23]"),
        (b'{"rope_scaling": "yarn"}', "rope_scaling, or has the wrong kind"),
    ],
)
def test_a_config_that_cannot_be_read_is_named_with_the_cause(clean, tmp_path, content, cause):
    folder = shutil.copytree(clean, tmp_path / NAME)
    (folder / "config.json").write_bytes(content)
    for read in (
        lambda: inspect_model("m", folder),
        lambda: repacked(folder, tmp_path),
        lambda: open_engine("transformers", folder),
    ):
        with pytest.raises(LoadstoneError, match=rf"config\.json .*{cause}"):
            read()


@pytest.mark.long
@pytest.mark.parametrize("loader", ["llama.cpp", "transformers"])
def test_the_command_gives_the_same_in_a_locale_that_is_not_utf_8(clean, tmp_path, loader):
    folder, data = saved_as(clean, tmp_path / NAME, "utf-16", "\r\n"), tmp_path / "mes données"
    asked = "Hi", "--loader", loader, "--temperature", 0, "--max-tokens", 6
    expected = reply_from(clean, *asked, data=tmp_path / "data")
    found = reply_from(folder, *asked, data=data, env=OFFLINE | C_LOCALE)
    assert found["text"] == expected["text"] != ""

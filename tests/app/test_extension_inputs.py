"""An extension's files are read before it is turned on, so none may stop the app from starting."""

import json

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from modules.extensions.manifest import read_manifest
from modules.extensions.tgw_source import check_script
from tests.support.damage import (
    damaged_bytes,
    damaged_documents,
    read_or_refused,
    refusal_under_cap,
)

MANIFEST = {
    "api": 1,
    "title": "Café",
    "runs_ahead": True,
    "settings": {
        "unit": {"type": "text", "choices": ["words", 8], "help": "What to count."},
        "phrases": {"type": "texts", "default": ["a"]},
    },
    "samplers": {"skip": {"skip_n": {"type": "int", "default": 1, "min": 0, "max": 9}}},
    "cache_types": {"row8": {"bytes": 1.5, "block": 32}},
}
SCRIPT = b"""import importlib, os.path
from . import helper
from extensions.mine.helper import more as input_modifier
params = {"display_name": "Caf\xc3\xa9", "is_tab": True, "Loud": False, "n": -3, "x": 0.5, **more}
def setup():
    importlib.import_module(".helper")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("my café") / "mine").mkdir()
    for name in ("worker.py", "helper.py"):
        (folder / name).touch()
    return folder


def read_only(folder, name, data):
    (path := folder / name).write_bytes(data)
    try:
        if name == "script.py":
            read_or_refused(check_script, folder)
        return read_manifest("mine", folder, "folder")
    finally:
        path.unlink()


def assert_can_be_shown(manifest):
    assert len(manifest.problem) < 2000
    texts = [manifest.title, manifest.description, manifest.version, manifest.problem]
    for name, setting in (manifest.settings | manifest.sampler_settings).items():
        assert setting.parse(name, setting.default) == setting.default
        texts += [name, setting.help, setting.expected, setting.text(setting.default)]
    assert "".join(texts).encode()


@pytest.mark.parser
@given(
    damaged_bytes(yaml.safe_dump(MANIFEST).encode())
    | damaged_documents(MANIFEST).map(lambda document: json.dumps(document).encode())
)
@example(b"settings: {true: {type: int}}")
@example(b'{"title": "\\ud800"}')
def test_a_damaged_manifest_is_read_or_has_a_problem(folder, data):
    assert_can_be_shown(read_only(folder, "extension.yaml", data))


@pytest.mark.parser
@given(damaged_bytes(SCRIPT) | st.text().map(lambda text: f"params = {{'a': {text!r}}}".encode()))
@example(b"params = {'a': 1e999, 'b': '\\ud800', 'display_name': 0x" + b"f" * 5000 + b"}")
@example(b"import " + b"a" * 300)
@example(b"__import__('a\\0/..')")
@example(b"x = " + b"-" * 100_000 + b"1")
def test_a_damaged_script_is_read_or_refused(folder, data):
    assert_can_be_shown(read_only(folder, "script.py", data))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["extension.yaml", "script.py"])
def test_a_file_that_windows_saved_reads_as_a_clean_one(folder, name, encoding):
    text = SCRIPT.decode() if name == "script.py" else yaml.safe_dump(MANIFEST, allow_unicode=True)
    clean = read_only(folder, name, text.encode())
    assert (clean.title, clean.problem) == ("Café", "")
    assert read_only(folder, name, text.replace("\n", "\r\n").encode(encoding)) == clean


ALIASES = "".join(f"  - &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("extension.yaml", f"title:\n  - &a0 [a]\n{ALIASES}", "too large"),
        ("extension.yaml", "#" * 2**21, "larger than 1 MiB"),
        ("script.py", "a\n" * 2**22, "larger than 1 MiB"),
    ],
    ids=["aliases", "manifest", "script"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, name, text, limit):
    (tmp_path / name).write_text(text)
    code = """
        from pathlib import Path
        from modules.extensions import manifest, tgw_source
        folder = Path(sys.argv[1])
        if problem := manifest.read_manifest("mine", folder, "folder").problem:
            raise LoadstoneError(problem)
        tgw_source.check_script(folder)
    """
    assert limit in refusal_under_cap(code, tmp_path)

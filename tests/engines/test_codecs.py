"""Extensions' codecs in a real Transformers cache."""

import numpy as np
import pytest

from loaders import lending
from loaders.errors import LoadstoneError
from loaders.protocol import WorkerExtension
from loaders.runtime.engine import Run
from loaders.runtime.failures import as_failure
from tests.benchmarks.cache import cache_bytes
from tests.support.engines import KV_CACHE_8BIT, open_engine, run_in
from tests.support.guide import write_examples, write_files

TOKENS = list(range(10, 50))
CODEC = """
from loaders.hooks import hook

class Codec:
    def pack(self, states):
        {pack}

    def unpack(self, rows, dtype):
        {unpack}

@hook
def cache_codec():
    {hook}
"""
SOUND = {"pack": "return states", "unpack": "return rows", "hook": "return Codec()"}


def run_with(model, folder, **lines):
    write_files(folder, {"worker.py": CODEC.format(**SOUND | lines)})
    codec = WorkerExtension("mine", str(folder))
    engine = open_engine("transformers", model, cache_type="odd", codec=codec)
    return engine.forward([Run(0, TOKENS, 1)])


def test_the_guides_codec_takes_what_it_declares_and_stays_close(tiny_llama, tmp_path):
    write_examples("reference/extending-models.md", tmp_path)
    codec = WorkerExtension("row8_cache", str(tmp_path / "row8_cache"))
    plain = open_engine("transformers", tiny_llama)
    coded = open_engine("transformers", tiny_llama, cache_type="row8", codec=codec)
    (expected,), (whole,) = (each.forward([Run(0, TOKENS, 10)]) for each in (plain, coded))
    assert cache_bytes(coded) / cache_bytes(plain) == 1.0625 / 2
    assert 0 < np.abs(whole - expected).mean() < 0.02
    assert coded.rewind(0, 30) == 30
    assert np.abs(coded.forward([Run(0, TOKENS[30:], 10)])[0] - whole).mean() < 0.002


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ({"hook": "return None"}, "gave no codec"),
        ({"hook": "import absent_package"}, "needs the package absent_package"),
        ({"hook": "return 3"}, "no attribute 'pack'"),
        ({"pack": "raise SystemExit('no')"}, r"SystemExit: no \(worker.py, line 6\)"),
        ({"pack": "return [1]"}, "pack gave list, not a tensor"),
        ({"pack": "return states.flatten(-2)"}, "Only the last size may change"),
        ({"unpack": "return rows[..., 1:]"}, "unpack gave 31 numbers for a head, not 32"),
    ],
)
def test_a_failing_codec_is_named(tiny_llama, tmp_path, lines, cause):
    with pytest.raises(LoadstoneError, match=f"odd cache of the extension mine failed.*{cause}"):
        run_with(tiny_llama, tmp_path, **lines)


def test_a_codec_is_not_blamed_when_memory_runs_out(tiny_llama, tmp_path):
    with pytest.raises(RuntimeError) as caught:
        run_with(tiny_llama, tmp_path, pack="return states.new_empty(2**60)")
    assert as_failure(caught.value).code == "out_of_memory"


def test_the_bundled_extension_imports_where_there_is_no_torch():
    code = f"""
import importlib.util, os
from loaders import lending
os.environ.update({lending.offer()!r})
lending.borrow()
from loaders.protocol import WorkerExtension
from loaders.runtime.extensions import open_plugin
print(importlib.util.find_spec("torch"), *open_plugin({KV_CACHE_8BIT!r}).hooks)
"""
    assert run_in("llama.cpp", code).split() == ["None", "cache_codec"]

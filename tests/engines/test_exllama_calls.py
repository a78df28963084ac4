"""Each name, keyword and key that an ExLlama engine uses is in its library, as pinned."""

import pytest

from modules.paths import ROOT
from tests.support.exllama.calls import misuses
from tests.support.exllama.sources import source_of

# By loader and file: a word in its place, which is misspelt to show that the check would notice.
SLIPS = {
    "exllama": [
        ("model.py", "last_id_only", "=last_only"),
        ("model.py", "num_key_value_heads", " * config"),
        ("model.py", "rope_no_half2", " = is_amd"),
    ],
    "exllamav2": [
        ("model.py", "preprocess_only", "=not logits"),  # its `forward` takes **kwargs
        ("model.py", "load_autosplit", "(self"),
        ("model.py", "rms_norm", "(rows"),
        ("config.py", "no_xformers", " = True"),
        ("config.py", "headnorm", ' = "rmsnorm"'),
        ("attention.py", "_attn_torch", " = functools"),
    ],
    "exllamav3": [
        ("model.py", "max_batch_size", "=SLOTS, **"),
        ("model.py", "sliding_window", " = window"),
        ("model.py", "swa_full", '": True'),
        ("paged.py", "max_num_tokens", " // PAGE"),
        ("paged.py", "last_tokens_only", '": rows'),
    ],
}


@pytest.mark.parametrize("loader", SLIPS)
def test_only_the_misspelt_uses_are_not_in_the_library(loader, tmp_path):
    folder, misspelt = ROOT / "loaders" / "engines" / loader, {}
    for name, word, after in SLIPS[loader]:
        text = (folder / name).read_text("utf-8")
        assert word + after in text
        misspelt[copy := tmp_path / f"with_{word}.py"] = f"{word}x"
        copy.write_text(text.replace(word + after, f"{word}x{after}"), "utf-8")
    found = misuses(loader, source_of(loader), [*folder.glob("*.py"), *misspelt])
    assert [problem for problem in found if not problem.startswith("with_")] == []
    for copy, word in misspelt.items():
        assert any(problem.startswith(copy.name) and word in problem for problem in found), word

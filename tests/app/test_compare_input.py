"""What a user gives to a comparison."""

import pytest

from loaders.errors import LoadstoneError
from loaders.registry import find_loaders
from modules.evaluation.compare.prompts import Prompts
from modules.evaluation.compare.sides import read_settings


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("p.txt", "Café?\r\n\r\n  Why, then? \r\n".encode("utf-16")),
        ("p", "Café?\rWhy, then?".encode("cp1252")),
        ("p.CSV", "\ufeffID;Prompt\n1;Café?\n;\n2;Why, then?\n".encode()),
        ("p.jsonl", '{"prompt": "Café?"}\n{"prompt": "Why, then?", "id": null}'.encode()),
    ],
)
def test_prompts_are_the_same_however_they_were_saved(name, data):
    asked = Prompts.of(name, data).conversations
    assert [message.content for (message,) in asked] == ["Café?", "Why, then?"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("mine.txt", b" \n", "is empty"),
        ("mine.txt", b"a\n" * 201, "has more than 200"),
        ("mine.csv", b"prompt\n", "has no prompts"),
        ("mine.jsonl", b'{"prompt": "a"}\n{', "cannot be used. Line 2"),
        ("mine.csv", b"PK\x03\x04", "cannot be used. It is not text"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(name, data, cause):
    with pytest.raises(LoadstoneError, match=f"^{name} {cause}"):
        Prompts.of(name, data)


def test_settings_take_any_spelling_and_no_unknown_name():
    given = ["--Cache-Type = Q8", "n_ctx=512", "gpu_split=10,24", " "]
    expected = {"cache_type": "q8", "ctx_size": 512, "gpu_split": (10, 24)}
    assert read_settings(given, find_loaders()) == expected
    for wrong, cause in (("q8", "NAME=VALUE"), ("cach=q8", "'cach'"), ("nodes=2", "'nodes'")):
        with pytest.raises(LoadstoneError, match=cause):
            read_settings([wrong], find_loaders())

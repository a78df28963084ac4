"""Writes out the examples in a guide, so that tests run the very text that readers copy."""

import re

from modules.paths import ROOT

_FILE = re.compile(r"^```\w+ title=(\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def write_examples(doc_name, folder):
    """Returns the names of the folders that it made."""
    files = _FILE.findall((ROOT / "docs" / doc_name).read_text(encoding="utf-8"))
    write_files(folder, dict(files))
    return sorted({name.split("/")[0] for name, _ in files})


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder

"""Input for the tests of parsers, and the two things asked of every parser.

It raises nothing but our own error, and it refuses what is past a limit within a cap.
"""

import copy
import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from modules.paths import ROOT

ODD_TEXTS = ("", " ", "../x", "\0", "\ud800", "é", "{{", "1e999", "-1", "²", "x" * 300)
ODD_NUMBERS = (0, -1, 0.5, 2**31, 2**63, 10**400, 1e308, float("inf"), float("nan"))
ODD_BYTES = (
    b"\0" * 8,
    b"\xff" * 8,
    b"\xff\xff\xff\x7f",
    b"\xef\xbb\xbf",
    *map(str.encode, '"{[\n'),
)

odd_values = st.recursive(
    st.sampled_from([None, True, False, *ODD_TEXTS, *ODD_NUMBERS]) | st.integers() | st.text(),
    lambda each: st.lists(each, max_size=3) | st.dictionaries(st.text(), each, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged_bytes(draw, *samples):
    """One of the sound samples, with a few stretches cut, overwritten, repeated or put in."""
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        new = draw(st.sampled_from([*ODD_BYTES, data[at : at + 40]]) | st.binary(max_size=8))
        lost = draw(st.sampled_from([len(new), len(new), 0, 1, 30, len(data)]))
        data = data[:at] + new + data[at + lost :]
    return data


@st.composite
def damaged_documents(draw, *samples):
    """One of the sound JSON values, with a few of its parts dropped or of the wrong kind."""
    holder = [copy.deepcopy(draw(st.sampled_from(samples)))]
    for _ in range(draw(st.integers(1, 3))):
        places = list(_places(holder))
        parent, key = places[draw(st.integers(0, len(places) - 1))]
        if parent is not holder and draw(st.integers(0, 3)) == 3:
            del parent[key]
        else:
            parent[key] = draw(odd_values)
    return holder[0]


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key])
            yield value, key


def read_or_refused(read, *arguments, **options):
    """The result, or None after a refusal that can be shown. Any other failure fails the test."""
    try:
        return read(*arguments, **options)
    except LoadstoneError as error:
        message = str(error)
    assert 0 < len(message) < 2000
    return None


def refusal_under_cap(code, *arguments, mebibytes=512, cpu_seconds=20):
    """The message that `code` is refused with, in a process that is killed past either cap."""
    pytest.importorskip("resource", reason="Windows has no caps")
    program = f"""
import resource, sys
from loaders.errors import LoadstoneError
resource.setrlimit(resource.RLIMIT_DATA, ({mebibytes} << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({cpu_seconds},) * 2)
try:
    exec({textwrap.dedent(code)!r})
except LoadstoneError as error:
    print(error)
else:
    sys.exit("It was not refused.")
"""
    result = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stderr[-2000:]}"
    return result.stdout.strip()

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.protocol import Generate
from loaders.runtime.extensions import RequestHooks
from tests.support.sampling import bundled
from tests.support.scripted import says


def reply(script, *phrases, **options):
    extension = bundled("phrase_ban", phrases=phrases)
    return says(*script, extensions=(extension,), **options).text


@st.composite
def tokenised(draw, text):
    data = text.encode()
    cuts = sorted({0, len(data), *draw(st.lists(st.integers(0, len(data)), max_size=len(data)))})
    return [data[start:end] for start, end in itertools.pairwise(cuts)]


CASES = [
    ("in Paris, no", "paris"),
    ("a SHIVER down", "Shiver Down"),
    ("aaabaab!", "aab!"),
    ("Die STRAẞE da", "strasse"),
    ("un CAFÉ noir", "café"),
    ("un cafe\u0301 noir", "café"),
    ("ΟΔΟΣ.", "οδος"),
    ("在北京市", "北京"),
    ("a 🦊🦊!", "🦊🦊"),
]


@pytest.mark.parametrize(("text", "phrase"), CASES)
@settings(max_examples=25)
@given(data=st.data())
def test_however_it_is_tokenised_only_the_completing_token_is_banned(text, phrase, data):
    script = data.draw(tokenised(text))
    forms = (phrase.casefold(), phrase.replace("é", "e\u0301"))

    def holds(pieces):
        return any(form in b"".join(pieces).decode(errors="replace").casefold() for form in forms)

    count = next(count for count in itertools.count(1) if holds(script[:count]))
    # In place of a banned token, the scripted engine's next best is the byte 0.
    expected = b"".join([*script[: count - 1], b"\0"]).decode(errors="replace")
    assert reply(script, "unrelated", phrase, max_tokens=count) == expected


def test_what_only_resembles_a_phrase_is_left_alone():
    script = ["Pa", "ri", "ah ", "caf", b"\xc3", b"\xa8", " par is"]
    assert reply(script, "Paris", "café") == "Pariah cafè par is"


def test_a_hidden_token_does_not_divide_a_phrase():
    assert reply(["Par", "<s>", "is"], "paris") == "Par\0"


def test_a_phrase_may_begin_in_the_prefill():
    assert reply(["is"], "paris", prefill="Par") == "Par\0"


def test_a_phrase_inside_an_end_token_does_not_stop_the_reply_ending():
    assert reply(["Hi", "<|im_end|>", "more"], "end") == "Hi"


def test_each_line_is_a_phrase():
    assert reply(["one", " ", "two"], "one\r\n\r\ntwo\r\n") == "\0 \0"


def test_with_no_phrase_nothing_runs():
    hooks = RequestHooks(Generate((), extensions=(bundled("phrase_ban"),)), None, pytest.fail)
    hooks.start([], 0, frozenset())
    assert hooks.processors == []


def test_a_phrase_that_is_too_long_is_named():
    fault = says("a", extensions=(bundled("phrase_ban", phrases=["b" * 201]),)).events[0]
    assert "longer than 200 characters" in fault.cause

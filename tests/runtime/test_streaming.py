import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import CHATML, CONTROLS, says


def cut(whole, places):
    edges = sorted({0, len(whole), *(place for place in places if place < len(whole))})
    return [whole[start:end] for start, end in itertools.pairwise(edges)]


PLACES = st.lists(st.integers(0, 60))


@pytest.mark.known_fault("a character that is split over tokens is garbled")
def test_a_character_split_over_tokens_arrives_whole():
    assert [delta.text for delta in says(b"\xf0\x9f", b"\xa6\x8a").deltas] == ["🦊"]


@pytest.mark.parser
@given(st.text(max_size=15), PLACES)
def test_text_is_the_same_however_its_bytes_are_split(text, places):
    assert says(*cut(f".{text}".encode(), places)).text == f".{text}"


def test_half_a_character_at_the_length_limit_is_dropped():
    reply = says("a", b"\xf0\x9f", b"\xa6\x8a", max_tokens=2)
    assert (reply.text, reply.end.finish_reason) == ("a", "length")


@pytest.mark.known_fault("a stop string that spans tokens is missed")
def test_a_stop_string_spans_tokens():
    reply = says("go E", "ND", " NOW", " x", stop=("END NOW",))
    assert (reply.text, reply.end.finish_reason, reply.end.completion_tokens) == ("go ", "stop", 3)


@pytest.mark.parser
@given(st.text("ab", max_size=20), st.lists(st.text("ab", min_size=1, max_size=5)), PLACES)
def test_the_reply_ends_before_the_first_stop_however_it_is_split(text, stops, places):
    expected = text
    for end in range(len(text) + 1):
        if ended := [stop for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(map(len, ended))]
            break
    assert says(*cut(text, places), stop=tuple(stops)).text == expected


@pytest.mark.known_fault("stop strings cannot see hidden tokens")
def test_control_tokens_are_hidden_but_can_be_stop_strings():
    script = ("a", "<s>", "b")
    assert says(*script).text == "ab"
    assert says(*script, stop=("<s>",)).text == "a"


def test_the_templates_end_of_turn_stops_though_no_config_lists_it():
    reply = says("ok", "<|im_end|>", "more")
    assert (reply.text, reply.end.finish_reason) == ("ok", "stop")


def test_a_model_that_opens_the_next_turn_has_ended_its_own():
    assert says("ok", "<|im_start|>", "user").text == "ok"


@pytest.mark.parametrize("speaker", ["\nUser", "\nAssistant"])
def test_a_base_model_stops_before_it_writes_another_turn(speaker):
    reply = says(" Hello", speaker, ":", " more", engine={"template": None})
    assert reply.text == "Hello"
    assert "no chat template" in reply.end.warnings[0]


@given(PLACES)
def test_reasoning_is_kept_apart_however_it_is_split(places):
    reply = says(*cut("<think>\na < b</think>\n\nFour <think>", places))
    assert (reply.reasoning, reply.text) == ("a < b", "Four <think>")


def test_the_prompt_may_open_the_reasoning():
    reply = says("hmm", "</think>", "Four", template=CHATML + "<think>\n")
    assert (reply.reasoning, reply.text) == ("hmm", "Four")


def test_markers_that_are_control_tokens_still_count():
    engine = {"controls": (*CONTROLS, "<think>", "</think>")}
    reply = says("<think>", "hmm", "</think>", "Four", engine=engine)
    assert (reply.reasoning, reply.text) == ("hmm", "Four")


def test_a_stop_string_does_not_end_the_reasoning():
    reply = says("<think>a\nb</think>", "c\nd", stop=("\n",))
    assert (reply.reasoning, reply.text) == ("a\nb", "c")


@pytest.mark.parametrize("text", ["<thin", "<b>bold</b>", "    indented"])
def test_text_that_only_looks_like_a_marker_is_kept(text):
    assert says(text).text == text

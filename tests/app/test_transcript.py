import pytest
from hypothesis import given
from hypothesis import strategies as st

from modules.services import Services
from modules.ui.conversation.frames import Frames, Sight
from modules.ui.conversation.window import MOST, PAGE, Window
from tests.support.extensions import write_extension
from tests.support.stage import add_chat

positions = st.none() | st.integers(-50, 1200)


@given(positions, positions, st.sampled_from(["", "earlier", "later"]), st.integers(0, 1000))
def test_a_window_is_a_page_at_least_and_bounded_however_the_chat_changed(start, stop, move, total):
    window = Window(start, stop).moved(move, total)
    assert min(PAGE, total) <= len(range(total)[window.start : window.stop]) <= MOST
    assert window.moved("", total) == window


def test_paging_reaches_both_ends_and_skips_nothing():
    window, seen = Window().moved("", 1000), set()
    for move, end in [("earlier", Window(0, MOST)), ("later", Window(1000 - MOST, None))]:
        seen.clear()
        for _ in range(1000 // PAGE):
            seen.update(range(1000)[window.start : window.stop])
            window = window.moved(move, 1000)
        assert (window, seen) == (end, set(range(1000)))


def last_row(services, **details):
    chat_id = add_chat(services.store, ["Hi", "Hello there"])
    services.store.save(services.store.branch(chat_id)[-1].with_details(**details))
    (frame,) = Frames(services, Sight(chat_id))
    return frame["rows"][1][1]


def test_a_page_that_is_up_to_date_is_sent_nothing_and_then_only_what_changed(tmp_path):
    services = Services(tmp_path)
    sight = Sight(add_chat(services.store, ["One?", "First.", "Two?", "Second."]))
    assert [len(frame["rows"]) for frame in Frames(services, sight)] == [4]
    assert list(Frames(services, sight)) == []
    services.store.save(services.store.branch(sight.chat)[1].with_texts("Changed", "Changed"))
    assert [list(frame["rows"]) for frame in Frames(services, sight)] == [[1]]


@pytest.mark.parametrize("result", ["[text]", "text", "[Span(None)]", "7"])
def test_a_wrong_drawing_is_blamed_on_its_extension_and_the_reply_still_shows(tmp_path, result):
    code = f"\n@hook\ndef draw_reply(text): return {result}"
    services = Services(tmp_path, extensions=[str(write_extension(tmp_path / "ink", app=code))])
    faults = []
    services.extensions.on_fault = faults.append
    assert ">Hello there</p>" in last_row(services, notes={"ink": [1]})
    assert ["ink" in fault for fault in faults] == [True]


def test_a_drawing_stays_text(tmp_path):
    code = "\n@hook\ndef draw_reply(): yield Span('<b>' + chr(0xD83D))"
    services = Services(tmp_path, extensions=[str(write_extension(tmp_path / "ink", app=code))])
    assert b"&lt;b&gt;" in last_row(services, notes={"ink": [1]}).encode()

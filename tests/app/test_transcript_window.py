from hypothesis import given
from hypothesis import strategies as st

from modules.ui.conversation.window import MOST, PAGE, Window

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

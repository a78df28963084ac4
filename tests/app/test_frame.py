"""What the sidebar, the top bar and the theme work out, apart from any browser."""

import html
import re
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modules.chat.chats import Chat, Setup, StoredMessage
from modules.ui.frame.chat_list import group_of
from modules.ui.frame.meter import Usage, usage_of
from modules.ui.frame.regions import Region, View
from modules.ui.frame.snippets import highlighted, snippet
from modules.ui.page import STATIC


@pytest.mark.parametrize(
    ("text", "typed", "expected"),
    [
        ("Start the art class", "art", "Start the <mark>art</mark> class"),
        ("Restart", "art", "Rest<mark>art</mark>"),
        ("İyi CAFÉ", "cafe", "İyi <mark>CAFÉ</mark>"),
        ("明日は東京へ", "東京", "明日は<mark>東京</mark>へ"),
        ("한국어 하나", "하", "한국어 <mark>하</mark>나"),
        ("<b>&amp", "amp (", "&lt;b&gt;&amp;<mark>amp</mark>"),
        ("Use **bold** for 2**8", "bold", "Use <mark>bold</mark> for 2**8"),
        ("word " * 99 + "needle", "needle", "…word word word word <mark>needle</mark>"),
    ],
)
def test_a_snippet_marks_what_was_typed(text, typed, expected):
    assert snippet(text, typed) == expected


@given(st.text(), st.text(max_size=4))
def test_marking_keeps_the_text_as_text(text, typed):
    bare = re.sub("</?mark>", "", str(highlighted(text, typed)))
    assert "<" not in bare
    assert html.unescape(bare) == text


def test_chats_are_grouped_by_the_calendar():
    def group(*moment):
        return group_of(Chat("a", "", updated_at=datetime(*moment).timestamp()), date(2026, 3, 10))

    assert group(2026, 3, 10, 0, 1) == group(2026, 3, 12) == "Today"
    assert group(2026, 3, 9, 23, 59) == "Yesterday"
    assert group(2026, 3, 3) == "Previous 7 days"
    assert group(2026, 3, 2) == "Previous 30 days"
    assert group(2025, 12, 31) == "December 2025"
    assert group_of(Chat("a", "", updated_at=1e18), date.today()) == "Undated"


def test_the_meter_is_exact_only_where_this_model_has_counted():
    counts = {"prompt_tokens": 90, "completion_tokens": 10, "model": "m"}
    question = StoredMessage(1, None, "user", "x" * 40, created_at=1)
    reply = StoredMessage(2, 1, "assistant", "y" * 40, details=counts, created_at=2)
    later = StoredMessage(3, 2, "user", "z" * 40, created_at=3)
    edited = StoredMessage(1, None, "user", "x" * 400, details={"edited": True}, created_at=9)
    imported = reply.with_details(prompt_tokens="many")

    assert usage_of([], Setup(), "m") == Usage(0, "exactly")
    assert usage_of([question, reply], Setup(), "m") == Usage(100, "exactly")
    assert usage_of([question, reply], Setup(), "another") == Usage(100, "about")
    assert usage_of([question, reply, later], Setup(), "m") == Usage(114, "about")
    assert usage_of([edited, reply], Setup(), "m") == Usage(118, "about")
    assert usage_of([question, imported], Setup(system="s" * 8), "m") == Usage(30, "about")
    assert usage_of([question], Setup(character="ivo"), "m") == Usage(14, "over")
    assert usage_of([later], Setup(), "m") == Usage(14, "over")


def test_a_region_is_drawn_only_when_what_it_depends_on_has_changed():
    drawn = []
    region = Region(lambda view: drawn.append(view.chat) or [view.chat], lambda view: view.chat)
    stamp = region.news(View("a"), None)["stamp"]
    assert region.news(View("a"), stamp) is None
    assert region.news(View("b"), stamp)["parts"] == ["b"]
    assert drawn == ["a", "b"]


def luminance(colour):
    shares = [int(colour[at : at + 2], 16) / 255 for at in (0, 2, 4)]
    red, green, blue = (s / 12.92 if s <= 0.04045 else ((s + 0.055) / 1.055) ** 2.4 for s in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("selector", [":root {", ":root.dark {"])
def test_text_has_aa_contrast_on_every_surface(selector):
    sheet = (STATIC / "theme.css").read_text("utf-8")
    end = sheet.index("}", sheet.index(selector))  # dark falls back on light
    colours = dict(re.findall(r"--([\w-]+): #(\w{6});", sheet[:end]))
    surfaces = [name for name in colours if name.startswith("surface") or name.endswith("-soft")]
    inks = ("text", "text-muted", "accent-text", "good", "warning", "danger")
    assert len(surfaces) == 7
    for pair in [("on-accent", "accent"), *((ink, each) for ink in inks for each in surfaces)]:
        darker, lighter = sorted(luminance(colours[name]) for name in pair)
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair

"""A model's text in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.page import button, replies
from tests.support.prose import HOSTILE
from tests.support.stage import add_chat, staged

WIDE = [
    "|" + " A column |" * 20 + "\n|" + "-|" * 20,
    "```python\nreturn " + "x + " * 80 + "\n```",
    "$$" + "x + " * 80 + "y$$",
    "So $" + "x + " * 80 + "y$ it is",
]
# The parts of a reply that are drawn outside it, once those that scroll are set aside.
STICKING_OUT = """root => [...root.querySelectorAll("*")].filter(each => {
    if (each.parentElement.closest(".table, pre, .formula, .inline-formula")) return false;
    const [inner, outer] = [each, root].map(element => element.getBoundingClientRect());
    return inner.width && (inner.left < outer.left - 1 || inner.right > outer.right + 1);
}).map(each => each.outerHTML)"""


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with staged(tmp_path_factory.mktemp("data")) as stage:
        yield stage


def shown(page, stage, *blocks):
    chat_id = add_chat(stage.store, ["Show me.", "\n\n".join(blocks)])
    page.goto(f"{stage.url}/?chat={chat_id}")
    replies(page).wait_for()
    return replies(page).locator(".prose-text")


def test_a_reply_can_run_load_forge_and_cover_nothing(page, stage):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    reply = shown(page, stage, *HOSTILE, *(f"$${each}$$" for each in HOSTILE))
    assert reply.locator("math").count() > 10
    expect(reply).to_contain_text("<script>window.marker=1</script>")
    expect(reply.locator("img, script, button, [onclick], [style], [data-action]")).to_have_count(0)
    links = reply.locator("[href]").evaluate_all("all => all.map(a => a.protocol + a.target)")
    assert set(links) == {"https:_blank"}
    assert reply.evaluate(STICKING_OUT) == []
    assert reply.bounding_box()["height"] < 100 * 2 * len(HOSTILE)
    assert page.evaluate("window.marker") is None
    assert [url for url in asked if "marker" in url] == []


def test_at_phone_width_wide_parts_scroll_and_the_rest_wraps(page, stage):
    page.set_viewport_size({"width": 390, "height": 844})
    fraction = r"$$\frac{1}{2}$$"
    reply = shown(page, stage, *WIDE, "w" * 200, "https://a.test/" + "w" * 200, "- שלום", fraction)
    assert reply.bounding_box()["width"] < 390
    assert reply.evaluate(STICKING_OUT) == []
    for part in (".table", "pre", ".formula", ".inline-formula"):
        assert reply.locator(part).first.evaluate("e => (e.scrollLeft = 50, e.scrollLeft)") == 50
    expect(reply.locator("li")).to_have_css("direction", "rtl")
    above, below = (each.bounding_box() for each in reply.locator("mfrac mn").all())
    assert above["y"] + above["height"] <= below["y"]
    expect(button(page, "Copy code")).to_be_visible()
    for scheme, red in (("light", "rgb(179, 32, 44)"), ("dark", "rgb(255, 143, 135)")):
        page.emulate_media(color_scheme=scheme)
        expect(reply.locator(".code-keyword")).to_have_css("color", red)


def test_no_other_tabs_styles_reach_a_reply(page, stage):
    shown(page, stage, "One line.")
    said = page.locator(".assistant .said")
    expect(said).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    assert said.bounding_box()["height"] < 50

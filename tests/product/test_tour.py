"""The whole page, as a window and on a phone."""

import pytest
from playwright.sync_api import expect

from modules.ui.page import TAB_ICONS
from tests.support.browser import chromium_path
from tests.support.frame import from_chat_menu, open_chat, setting
from tests.support.page import button, composer, open_tab, turn
from tests.support.stage import add_chat, staged

AWKWARD = (
    "![a](https://other.test/a.png) " + "long" * 60 + "\n\n```\n" + "wide " * 60 + "\n```\n\n$x^2$"
)
# The page itself, and what in it reaches past the window or scrolls a whole tab sideways.
OVERFLOWS = """() => {
  const root = document.documentElement;
  const wholes = ".tabitem, #top-bar, #chats, #setup, #transcript, dialog, [popover]";
  const shown = [...document.querySelectorAll(wholes)].filter((each) => each.checkVisibility());
  const spills = (each) => {
    const { left, right, bottom } = each.getBoundingClientRect();
    const isOutside = left < 0 || right > innerWidth || bottom > innerHeight;
    return isOutside || each.scrollWidth > each.clientWidth;
  };
  const scrolls = root.scrollHeight > innerHeight || root.scrollWidth > innerWidth;
  return [...(scrolls ? ["page"] : []), ...shown.filter(spills).map((each) => each.id)];
}"""
LANDMARKS = {
    "Characters": ".tile",
    "Presets": "form",
    "Models": "#plans",
    "Download": "#token summary",
    "Loaders": "#loaders .entry",
    "Benchmarks": "#table-form select",
    "Extensions": ".card",
}


@pytest.fixture(scope="module")
def stage(tiny_llama, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    (data / "presets").mkdir()
    (data / "presets/Balanced.yaml").write_text("max_tokens: 8")
    with staged(data, tiny_llama, ctx_size=512) as stage:
        yield stage


def unnamed_controls(page):
    tree = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    roles = ("button", "textbox", "searchbox", "combobox", "slider", "link", "switch", "checkbox")
    controls = [node for node in tree if node.get("role", {}).get("value") in roles]
    assert controls
    return [node["role"]["value"] for node in controls if not node["name"]["value"].strip()]


@pytest.mark.parametrize(("width", "height", "theme"), [(1280, 800, "light"), (390, 844, "dark")])
def test_a_tour_stays_on_this_host_and_in_the_window_with_no_error(
    page, stage, width, height, theme
):
    faults, is_phone, title = [], width < 500, f"A {theme} chat"
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    page.on("response", lambda answer: answer.status >= 400 and faults.append(answer.url))
    # The page ends a stream, Gradio's or a chat's, by aborting its own request.
    page.on("requestfailed", lambda r: r.failure == "net::ERR_ABORTED" or faults.append(r.url))
    page.set_viewport_size({"width": width, "height": height})
    page.emulate_media(color_scheme=theme, reduced_motion="reduce")
    add_chat(stage.store, [title, AWKWARD])

    def look_at(locator):
        expect(locator.first).to_be_visible()
        assert page.evaluate(OVERFLOWS) == [], locator
        assert unnamed_controls(page) == [], locator

    page.goto(stage.url)
    turn(page, "Hi", 1)
    expect(page.locator("footer:not(#frame *)")).to_have_count(0)
    if is_phone:
        button(page, "List of chats").click()
    look_at(page.locator(".chat-row"))
    from_chat_menu(page, title, "Pin")
    expect(page.get_by_text("Pinned")).to_be_visible()
    open_chat(page, title)
    look_at(page.locator(".message math"))
    expect(page.locator("#sidebar")).to_be_visible(visible=not is_phone)
    look_at(setting(page, "System prompt"))
    page.keyboard.press("Escape")
    page.locator(".pill").click()
    look_at(button(page, "Unload"))
    page.keyboard.press("Escape")
    for item in ("Import and back up", "Keyboard shortcuts"):
        button(page, "App menu").click()
        button(page.locator("#app-menu"), item).click()
        look_at(page.get_by_role("dialog", name=item))
        button(page, "Close").click()
    for place, name in enumerate(TAB_ICONS):
        tab = page.get_by_role("tab", name=name, exact=True)
        if is_phone and place >= 7:  # the bar scrolls to the rest
            tab.evaluate("each => each.scrollIntoView()")
        expect(tab).to_be_in_viewport(ratio=0.9)
        open_tab(page, name)
        look_at(page.locator(f"#{name.lower()}-tab {LANDMARKS.get(name, 'textarea')}"))
    open_tab(page, "Characters")
    button(page, "Edit Wren").click()
    look_at(page.locator(".editor"))
    assert faults == []


def test_the_theme_and_the_fold_are_remembered_and_the_theme_comes_first(page, stage):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.emulate_media(color_scheme="dark")
    page.goto(stage.url)
    button(page, "List of chats").click()
    dark = background()
    button(page, "App menu").click()
    page.get_by_role("radio", name="Light").check()
    assert dark != background() == "rgb(255, 255, 255)"

    page.reload()
    expect(composer(page)).to_be_visible()
    expect(page.locator("#sidebar")).to_be_hidden()
    expect(page.locator("body.dark")).to_have_count(0)
    page.route("**/assets/*.js", lambda route: route.abort())  # as it is before Gradio starts
    page.reload()
    assert background() == "rgb(255, 255, 255)"


def test_chromium_would_install_it(browser, stage, tmp_path):
    """Not from a private window, which is what an ordinary test has."""
    options = {"executable_path": chromium_path(browser.browser_type)}
    with browser.browser_type.launch_persistent_context(tmp_path, **options) as context:
        (page := context.new_page()).goto(stage.url)
        expect(composer(page)).to_be_visible()
        session = context.new_cdp_session(page)
        assert session.send("Page.getInstallabilityErrors") == {"installabilityErrors": []}
        assert session.send("Page.getAppManifest")["manifest"]["display"] == "kStandalone"
        page.goto(f"{stage.url}/health")
        assert session.send("Page.getInstallabilityErrors")["installabilityErrors"]

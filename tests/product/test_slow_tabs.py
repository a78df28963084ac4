"""A tab that is opened again is redrawn. The user need not wait for that before going on."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.page import button, open_tab
from tests.support.product import Server

EVENTS = "**/queue/join*"
SETTLING_MS = 1000  # an answer that is ignored leaves no sign to wait for


@pytest.fixture(scope="module")
def server(tiny_llama, tmp_path_factory):
    with Server("--model-dir", tiny_llama.parent, data=tmp_path_factory.mktemp("data")) as running:
        yield running
    assert "Traceback" not in running.log


@contextmanager
def reopened_slowly(page, tab, control):
    """The redraw arrives once the block has ended."""

    def hold_all_but_clicks(route):
        if is_released or "action" in (route.request.post_data_json["event_data"] or {}):
            route.continue_()
        else:
            held.append(route)

    open_tab(page, tab)
    expect(control).to_be_attached()
    open_tab(page, "Chat")
    held, is_released = [], False
    page.route(EVENTS, hold_all_but_clicks)
    with page.expect_request(EVENTS):
        open_tab(page, tab)
    yield
    assert held
    is_released = True
    for route in held:
        with page.expect_response(EVENTS):
            route.continue_()
    page.wait_for_timeout(SETTLING_MS)


@pytest.mark.parametrize(
    ("tab", "label", "result"),
    [
        ("Presets", "Open Precise", "#presets form h2:text-is('Precise')"),
        ("Characters", "Edit Quill", "#characters .editor"),
        ("Models", "Settings for tiny-llama", "#settings form"),
    ],
)
def test_a_late_redraw_does_not_undo_a_click(page, server, tab, label, result):
    page.goto(server.url)
    with reopened_slowly(page, tab, button(page, label)):
        button(page, label).click()
        expect(page.locator(result)).to_be_visible()
    assert page.locator(result).is_visible()


@pytest.mark.parametrize(
    ("tab", "panel", "name"),
    [
        ("Models", "library", "folder"),
        ("Download", "token", "token"),
        ("Loaders", "repacks", "budget"),
        ("Loaders", "prefixes", "budget"),
    ],
)
def test_a_late_redraw_does_not_clear_what_was_typed(page, server, tab, panel, name):
    page.goto(server.url)
    field = page.locator(f"#{panel} [name={name}]")
    with reopened_slowly(page, tab, field):
        if field.is_hidden():
            page.locator(f"#{panel} summary").click()
        field.fill("123")
    assert field.input_value() == "123"

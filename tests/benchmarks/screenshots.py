"""Makes the README's pictures in docs/images, from a real model's replies. MODEL is optional."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from modules.paths import ROOT
from modules.ui.conversation.notice import STARTER
from tests.support.browser import chromium_path
from tests.support.frame import from_chat_menu, open_chat, set_up
from tests.support.page import button, composer, open_tab, send
from tests.support.product import MODELS, Server, real_model

EARLIER = (
    "What is the capital of Portugal?",
    "Suggest one name for a grey cat",
    "How many minutes are in a day?",
    "Translate “good morning” to French",
    "Define entropy in one sentence",
)
QUESTION = "How do I reverse a string in Python?"


def ask(page, text):
    before = page.locator(".message.assistant.complete").count()
    send(page, text)
    expect(page.locator(".message.assistant.complete")).to_have_count(before + 1, timeout=600_000)


def new_chat(page):
    button(page, "New chat").click()
    expect(page.locator(".message")).to_have_count(0)


def save(page, name):
    page.mouse.move(600, 0)
    expect(page.locator(".chat-row .replying")).to_have_count(0)
    picture = Image.open(io.BytesIO(page.screenshot(animations="disabled")))
    (path := ROOT / "docs/images" / name).parent.mkdir(exist_ok=True)
    picture.convert("RGB").save(path, quality=88, method=6)
    print(f"{path}: {path.stat().st_size // 1024} KiB")


def take_pictures(page):
    set_up(page, Preset="Precise")  # it keeps a small model on the subject
    button(page, "Use for new chats").click()
    button(page, "Close the setup").click()
    for text in EARLIER:
        ask(page, text)
        new_chat(page)
    from_chat_menu(page, EARLIER[-1], "Pin")
    ask(page, QUESTION)
    title = page.locator(".chat-row.open a").get_attribute("title")

    page.emulate_media(color_scheme="dark")
    open_tab(page, "Characters")
    button(page, "Chat with Sprocket").click()
    expect(page.locator("#setup-summary")).to_contain_text("Sprocket")
    set_up(page, Preset="Roleplay")
    ask(page, "It is called a sock. What else have you found in my kitchen?")
    save(page, "character.webp")

    page.emulate_media(color_scheme="light")
    button(page, "Close the setup").click()
    open_chat(page, title)
    expect(page).to_have_title(f"{title} · Loadstone")
    expect(page.locator(".message.user")).to_contain_text(QUESTION)
    composer(page).blur()
    save(page, "chat.webp")


def main():
    model = sys.argv[1] if sys.argv[1:] else real_model(STARTER.repo)
    expect.set_options(timeout=60_000)
    with tempfile.TemporaryDirectory() as data, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(playwright.chromium))
        folder = MODELS / STARTER.repo.split("/")[0]
        with Server("--model-dir", folder, "--model", model, data=Path(data)) as server:
            page = browser.new_page(
                viewport={"width": 1280, "height": 800}, device_scale_factor=1.5
            )
            page.goto(server.url)
            take_pictures(page)


if __name__ == "__main__":
    main()

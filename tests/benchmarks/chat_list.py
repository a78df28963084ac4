"""Times the list of chats and its search in a browser, with 5,000 chats of ten messages."""

import random
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from modules.services import Services
from tests.support.browser import chromium_path
from tests.support.product import Server
from tests.support.stage import add_chat

CHATS, MESSAGES, WORDS = 5000, 10, 60
QUERIES = {"A rare word": "needle", "A word in every message": "the", "One letter": "w"}
QUERIES |= {"The start of many words": "w12", "Japanese": "東京", "No match": "absent"}
# From typing to the frame that shows the answer. An empty query gives the list.
SECONDS_TO_SHOW = """async (query) => {
  await new Promise((resolve) => setTimeout(resolve, 200));
  const [box, list] = ["chat-search", "chats"].map((id) => document.getElementById(id));
  const drawn = new Promise((resolve) => list.addEventListener("loadstone:drawn", resolve));
  const began = performance.now();
  box.value = query;
  box.dispatchEvent(new Event("input"));
  await drawn;
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return (performance.now() - began) / 1000;
}"""


def fill(data):
    services, chance = Services(data), random.Random(0)
    vocabulary = [f"w{number}" for number in range(20_000)]
    with services.store.transaction():
        for number in range(CHATS):
            texts = [" the ".join(chance.choices(vocabulary, k=WORDS)) for _ in range(MESSAGES)]
            texts[3] += " needle 明日は東京へ" * (number % 250 == 0)
            add_chat(services.store, texts, updated_at=time.time() - number * 7200)
    services.database.close()


def main():
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        fill(data := Path(scratch))
        browser = playwright.chromium.launch(executable_path=chromium_path(playwright.chromium))
        with Server(data=data) as server:
            (page := browser.new_page()).goto(server.url)
            page.locator(".chat-row").first.wait_for()
            seconds = {}
            for _ in range(5):
                for name, query in (QUERIES | {"The list": ""}).items():
                    seconds.setdefault(name, []).append(page.evaluate(SECONDS_TO_SHOW, query))
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times):.2f} s, at most {max(times):.2f} s")


if __name__ == "__main__":
    main()

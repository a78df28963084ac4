"""Times the page in Chromium: opening long chats, and following a reply.

Each figure is a median, set against a baseline from the same run.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from modules.chat.store import ChatStore
from modules.storage.database import Database
from tests.support.browser import chromium_path
from tests.support.extensions import write_extension
from tests.support.page import send
from tests.support.product import SMALL, Server, real_model
from tests.support.stage import add_chat

LENGTHS = (1_000, 10_000)
TOKENS = 200
STORY = "Tell me a very long story about a lighthouse."
ANSWER = "Answer {} has **bold** text and a list:\n\n- one\n- two\n\n```python\nprint({})\n```"

# Notes when the model scored each token, whoever asked, and keeps it writing to the limit.
CLOCK = """
import pathlib, time

@hook
def logits_processor(tokenizer):
    times = []

    def process(token_ids, logits):
        times.append(time.time())
        if len(times) == {tokens}:
            pathlib.Path({path!r}).write_text(f"{{times[0]}} {{times[-1]}}")
        logits[:3] = float("-inf")  # SmolLM2's ends of text and of turn
        return logits

    return process
"""
# Resolves in the frame after the first one that shows the text.
WHEN_SHOWN = """([selector, text]) => new Promise((resolve) => {
    const isShown = (each) => each.textContent.includes(text) && each.checkVisibility();
    const look = () => requestAnimationFrame(
        [...document.querySelectorAll(selector)].some(isShown) ? () => resolve(Date.now()) : look
    );
    look();
})"""
NOTE_LAST_CHANGE = """() => new MutationObserver(
    () => requestAnimationFrame(() => (window.changedAt = Date.now()))
).observe(document.querySelector("#rows"), {subtree: true, childList: true, characterData: true})"""


def talk(length):
    return [ANSWER.format(n, n) if n % 2 else f"Question {n}?" for n in range(length)]


def seconds_until(page, selector, text, act):
    began = time.time()
    act()
    return page.evaluate(WHEN_SHOWN, [selector, text]) / 1000 - began


def seconds_to_open(page, address, selector, text):
    page.goto("about:blank")
    return seconds_until(page, selector, text, lambda: page.goto(address, wait_until="commit"))


def time_opening(page, server, chats, rounds):
    places = {0: ("", "#welcome", "What shall")}
    places |= {n: (f"?chat={id_}", ".message", f"Answer {n - 1} ") for n, id_ in chats.items()}
    times = {length: [] for length in places}
    for _ in range(rounds + 1):  # the first fills the browser's cache
        for length, (query, *sign) in places.items():
            times[length].append(seconds_to_open(page, f"{server.url}/{query}", *sign))
    empty = statistics.median(times.pop(0)[1:])
    print(f"An empty page opens in {empty:.2f} s.")
    for length, each in times.items():
        more = statistics.median(each[1:]) - empty
        print(f"A chat of {length:,} messages takes {more:+.2f} s (goal: within 1 s).")


def time_replies(page, server, store, chat_id, clock, rounds):
    def last_token_and_rate():
        first, last = map(float, clock.read_text().split())
        clock.unlink()
        return last, (TOKENS - 1) / (last - first)

    results = []
    for _ in range(rounds):
        page.goto(f"{server.url}/?chat={chat_id}")
        page.locator(".message").first.wait_for()
        page.evaluate(NOTE_LAST_CHANGE)
        send(page, STORY)
        page.wait_for_function("document.querySelector('.message.writing')", polling=100)
        page.wait_for_function("!document.querySelector('.message.writing')", polling=500)
        generated_at, on_page = last_token_and_rate()
        late = page.evaluate("changedAt") / 1000 - generated_at
        page.goto("about:blank")
        *asked, reply = store.branch(chat_id)
        seen = asked[reply.details["dropped_messages"] :]
        messages = [{"role": each.role, "content": each.content} for each in seen]
        server.chat("", messages=messages, max_tokens=TOKENS).raise_for_status()
        by_api = last_token_and_rate()[1]
        results.append((late, on_page, by_api, on_page / by_api))
    late, on_page, by_api, ratio = map(statistics.median, zip(*results, strict=True))
    print(f"  The last word appears after {late:.2f} s (goal: within 0.3 s).")
    print(f"  {on_page:.1f} tokens/s, against {by_api:.1f} by API: {ratio:.2f} (goal: 0.85).")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        data, clock = Path(scratch, "data"), Path(scratch, "clock.txt")
        (data / "presets").mkdir(parents=True)
        (data / "presets/Balanced.yaml").write_text(f"temperature: 0\nmax_tokens: {TOKENS}")
        worker = CLOCK.format(tokens=TOKENS, path=str(clock))
        flags = "--extensions", write_extension(Path(scratch, "clock"), worker=worker)
        store = ChatStore(Database(data / "loadstone.db"))
        chats = {length: add_chat(store, talk(length)) for length in LENGTHS}
        browser = playwright.chromium.launch(executable_path=chromium_path(playwright.chromium))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(300_000)
        with Server("--model", real_model(SMALL), "--ctx-size", 1024, *flags, data=data) as server:
            time_opening(page, server, chats, rounds)
            for length, chat_id in chats.items():
                print(f"A reply of {TOKENS} tokens after {length:,} messages, on one thread:")
                time_replies(page, server, store, chat_id, clock, rounds)


if __name__ == "__main__":
    main()

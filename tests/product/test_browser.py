import shutil

import pytest
from playwright.sync_api import expect

from modules.chat.store import ChatStore
from modules.storage.database import Database
from tests.support.frame import chat_titles, delete_chat, open_chat
from tests.support.page import button, composer, questions, replies, send, turn
from tests.support.product import SMALL, Server

COUNT = "Count from 1 to 500, with commas: 1, 2, 3, 4,"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/presets").mkdir(parents=True)
    (tmp_path / "data/presets/Balanced.yaml").write_text("temperature: 0\nmax_tokens: 60")
    return tmp_path / "data"


def test_a_reply_streams_in_and_the_chat_survives_a_restart(page, small_model, data):
    with Server("--model", small_model, data=data) as server:
        page.goto(server.url)
        composer(page).wait_for()
        page.evaluate("""() => {
            window.seen = new Set();
            const note = () => seen.add(document.querySelector(".writing .text")?.innerText);
            new MutationObserver(note)
                .observe(document.body, {subtree: true, childList: true, characterData: true});
        }""")
        turn(page, "What is the capital of France? Tell me all about it.", 1)
        expect(replies(page)).to_be_in_viewport()
        expect(composer(page)).to_have_value("")
        answer = replies(page).inner_text()
        drafts = [draft.strip() for draft in page.evaluate("[...seen]") if draft]
        assert "Paris" in answer
        assert len(drafts) >= 3
        assert all(answer.startswith(draft) for draft in drafts)
        link = page.url
        composer(page).fill("And of")

    expect(page.locator("#offline")).to_be_visible()
    composer(page).press("Enter")
    expect(page.locator("#refusal")).to_contain_text("What you have written is kept")
    with Server(data=data, port=server.port):
        expect(page.locator("#offline")).to_be_hidden()
        expect(composer(page)).to_have_value("And of")
        expect(replies(page)).to_have_count(1)
        turn(page, "And of Italy?", 2)  # from the tab that was left open, to the model used last
        page.goto(server.url)
        open_chat(page, "What is the capital of France? Tell me all about it.")
        expect(replies(page)).to_have_count(2)
        assert (replies(page).first.inner_text(), page.url) == (answer, link)


def test_stop_regenerate_switch_and_delete(page, small_model, data):
    (data / "presets/Balanced.yaml").write_text("temperature: 0\nfrequency_penalty: -5")  # endless
    with Server("--model", small_model, data=data) as server:
        page.goto(server.url)
        send(page, COUNT)
        expect(replies(page)).not_to_be_empty()
        button(page, "Stop").click()
        expect(page.get_by_text("Stopped ·")).to_be_visible()
        button(page, "Regenerate").click()
        expect(page.locator(".writing .text")).not_to_be_empty()

        send(page, "Too soon")
        expect(page.get_by_text("Wait for the reply to end")).to_be_visible()
        expect(composer(page)).to_have_value("Too soon")

        button(page, "New chat").click()
        expect(replies(page)).to_have_count(0)
        page.wait_for_timeout(1000)  # the other chat's reply must not draw itself here
        assert replies(page).count() == 0
        open_chat(page, COUNT)
        expect(replies(page)).to_have_count(1)
        page.reload()
        expect(page.locator(".writing .text")).not_to_be_empty()
        delete_chat(page, COUNT)
        expect(chat_titles(page)).to_have_count(0)
        expect(replies(page)).to_have_count(0)


def test_text_stays_text_and_a_long_chat_shows_its_end(page, data):
    marker = "<b id=marker>${window.marker = 1} {{value}}</b> ![a](http://other.test/a.png)"
    store = ChatStore(Database(data / "loadstone.db"))
    chat_id, parent = store.create_chat(marker), None
    for number in range(50):
        question = store.append(chat_id, parent, "user", f"{number} {marker}")
        parent = store.append(chat_id, question.id, "assistant", f"**{number}** {marker}").id
    with Server(data=data) as server:
        page.goto(f"{server.url}/?chat={chat_id}")
        expect(replies(page).last).to_contain_text("49 <b id=marker>${window.marker = 1} {{value}}")
        expect(replies(page).last).to_be_in_viewport()
        expect(replies(page).locator("strong")).to_have_count(20)
        page.locator("#transcript").press("Home")
        expect(replies(page)).to_have_count(40)
        assert page.locator("#marker, .message img").count() == 0
        assert page.evaluate("window.marker") is None


def test_quick_fingers_send_once_to_the_right_chat_and_lose_nothing(page, tiny_llama, data):
    with Server("--model", tiny_llama, data=data) as server:
        page.goto(server.url)
        send(page, "first")
        page.keyboard.press("Enter", delay=40)
        page.keyboard.type("and then more", delay=40)
        expect(page.locator(".message.assistant.complete")).to_have_count(1)
        expect(composer(page)).to_have_value("and then more")
        held = []  # the server gets the message only after the user has gone to another chat
        page.route("**/conversation/act", held.append, times=1)
        page.keyboard.press("Enter")
        button(page, "New chat").click()
        turn(page, "second", 1)
        expect(chat_titles(page)).to_have_text(["second", "first"])
        held[0].continue_()
        expect(chat_titles(page)).to_have_text(["first", "second"])
        expect(questions(page)).to_have_text(["second"])
        open_chat(page, "first")
        expect(questions(page)).to_have_text(["first", "and then more"])
        expect(composer(page)).to_have_value("")


@pytest.mark.known_fault("a prompt that is too long is cut in silence")
def test_the_page_says_what_the_model_no_longer_sees(page, tiny_llama, data):
    with Server("--model", tiny_llama, "--ctx-size", 200, data=data) as server:
        page.goto(server.url)
        turn(page, "z" * 90, 1)
        turn(page, "z" * 90, 2)
        expect(page.get_by_text("did not see the chat’s first 2 messages")).to_be_visible()


def test_a_last_model_that_has_gone_is_explained(page, tiny_llama, data):
    folder = shutil.copytree(tiny_llama, data / "models" / SMALL)
    with Server("--model", SMALL, data=data):
        shutil.rmtree(folder)
    with Server(data=data) as server:
        page.goto(server.url)
        expect(page.locator("#notice")).to_contain_text("The model used last could not be loaded")

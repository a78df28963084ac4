"""Reading ahead, in a real browser with a real model."""

import pytest

from tests.support.page import attach, button, composer, turn
from tests.support.stage import add_chat, staged

TALK = ["Which way is the harbour? " * 8, "Go down the hill and turn left. " * 8]


@pytest.fixture(params=["tiny_llama", pytest.param("small_model", marks=pytest.mark.long)])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def stage(tmp_path):
    (tmp_path / "presets").mkdir()
    (tmp_path / "presets/Balanced.yaml").write_text("temperature: 0\nmax_tokens: 2")
    with staged(tmp_path) as stage:
        stage.services.ahead.turn(True)
        yield stage


def test_a_stored_chat_and_a_file_are_read_before_the_message_is_sent(
    page, stage, model, monkeypatch
):
    services, readers = stage.services, []
    begin = services.ahead.expect
    monkeypatch.setattr(services.ahead, "expect", lambda *wish: readers.append(begin(*wish)))
    chat = add_chat(stage.store, TALK)

    def has_read(number):
        if len(readers) < number:
            return False
        assert not services.manager.busy
        return not readers[-1].is_alive()

    def wait_for_reading(number):
        stage.wait(page, lambda: has_read(number))
        assert len(readers) == number

    def cached_share(text, number):
        turn(page, text, number)
        details = stage.store.branch(chat)[-1].details
        return details["cached_tokens"] / details["prompt_tokens"]

    page.goto(f"{stage.url}/?chat={chat}")
    composer(page).wait_for()
    services.manager.load(services.library.at(model), {"threads": 1, "ctx_size": 2048})
    wait_for_reading(1)
    assert cached_share("And then?", 2) > 0.9

    wait_for_reading(2)  # after the reply
    attach(page, "tides.txt", "High water is at noon. " * 10)
    wait_for_reading(3)
    assert cached_share("When is it?", 3) > 0.9

    wait_for_reading(4)
    button(page, "Chat setup").click()
    page.get_by_label("System prompt").fill("Be brief.")
    wait_for_reading(5)
    page.get_by_role("checkbox", name="Read ahead").uncheck()
    stage.wait(page, lambda: not services.ahead.is_on)

"""A remote model on the page, and through our own API."""

import openai
import pytest
from playwright.sync_api import expect

from modules.services import Services
from modules.serving.remotes import Changes
from tests.support.mock_server import KEY, MockServer, chunk, fussy
from tests.support.page import button, open_tab, replies, turn
from tests.support.product import Server


@pytest.fixture(scope="module")
def mock():
    with MockServer() as mock:
        yield mock


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data):
    with Server("--verbose", data=data) as server:
        yield server
        assert KEY not in server.log


def test_a_remote_model_is_added_tested_used_edited_and_removed(page, server, mock):
    card, host = page.locator("#remote"), mock.url.removeprefix("http://")
    page.goto(server.url)
    open_tab(page, "Models")
    button(page, "Add a remote model").click()
    card.get_by_label("Name", exact=True).fill("box")
    card.get_by_label("API key").fill(KEY)
    open_tab(page, "Chat")  # a half-filled form survives a look elsewhere
    open_tab(page, "Models")
    button(page, "Connect and save").click()
    expect(card.get_by_role("alert")).to_contain_text("Give the server's address")
    expect(card.get_by_label("Name", exact=True)).to_have_value("box")
    card.get_by_label("Address").fill(f"{mock.url}/v1/chat/completions")
    card.get_by_label("Address").press("Enter")
    expect(card).to_contain_text("box is mock")
    button(page, "Test box").click()
    expect(card).to_contain_text(f"{host} answered")
    button(page, "Load box").click()
    expect(page.locator("#current")).to_contain_text("It cannot honour top_k")

    open_tab(page, "Presets")
    expect(page.get_by_label("Top-k", exact=True)).to_be_disabled()
    expect(page.get_by_label("Top-k", exact=True)).to_have_accessible_description(
        "The server of box does not support this. The value is kept."
    )
    expect(page.get_by_label("Temperature", exact=True)).to_be_enabled()

    open_tab(page, "Chat")
    expect(page.locator("#notice")).to_contain_text("Your text leaves Loadstone, for the server")
    turn(page, "Hi", 1)
    expect(replies(page)).to_have_text("Hello there")
    for name, reason in (("Continue", "continue a reply"), ("Write my turn", "write your turn")):
        expect(button(page, name)).to_be_disabled()
        expect(button(page, name)).to_have_attribute("title", f"The server of box cannot {reason}.")
    assert mock.keys[-1] == f"Bearer {KEY}"

    open_tab(page, "Models")
    button(page, "Edit box").click()
    expect(card.get_by_label("API key")).to_have_value("")
    with MockServer() as other:
        card.get_by_label("Address").fill(other.url)
        button(page, "Connect and save").click()
        expect(card.get_by_role("alert")).to_contain_text("Give the key again")
        assert other.keys == []
    assert KEY not in page.content()
    button(page, "Cancel").click()
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Remove box").click()
    expect(page.locator(".pill")).to_have_text("No model")
    expect(button(page, "Load box")).to_have_count(0)


def test_our_api_serves_a_remote_model_and_is_itself_recognised(server, mock, data, tmp_path):
    Services(data).remotes.add("far", Changes(mock.url, key=KEY))
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)
    asked = {"model": "far", "messages": [{"role": "user", "content": "Hi"}]}
    assert "far" in [model.id for model in client.models.list()]
    assert client.chat.completions.create(**asked).choices[0].message.content == "Hello there"
    with pytest.raises(openai.BadRequestError, match="top_k"):
        client.chat.completions.create(**asked, extra_body={"top_k": 3})

    nearer = Services(tmp_path).remotes
    assert "on Loadstone" in nearer.add("chained", Changes(server.url, "far"))[0]
    assert [has_answered for has_answered, _ in nearer.test("chained")] == [True]

    mock.answer = fussy
    assert client.chat.completions.create(**asked, max_tokens=9).choices[0].message.content
    with pytest.raises(openai.BadRequestError, match="seed"):
        client.chat.completions.create(**asked, seed=3)

    mock.answer = [chunk("Cut")]
    with pytest.raises(openai.APIError, match="broke off"):
        list(client.chat.completions.create(**asked, stream=True))
    assert 'total{finish_reason="error",model="far"} 1.0' in server.http.get("/metrics").text

    mock.answer = 401, {"error": f"{KEY} has expired"}
    refusal = server.http.post("/v1/chat/completions", json=asked)
    assert (refusal.status_code, "[key] has expired" in refusal.text) == (502, True)
    assert KEY not in server.http.get("/manage/models").text + server.http.get("/metrics").text

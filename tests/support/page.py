"""What a user does on the page."""

from playwright.sync_api import expect


def composer(page):
    return page.get_by_role("textbox", name="Message", exact=True)


def send(page, text):
    composer(page).fill(text)
    composer(page).press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def open_tab(page, name):
    page.get_by_role("tab", name=name, exact=True).click()


def replies(page):
    return page.locator(".message.assistant .text")


def turn(page, text, number):
    send(page, text)
    expect(page.locator(".message.assistant.complete")).to_have_count(number)


def questions(page):
    return page.locator(".message.user .text")


def message(page, text):
    return page.locator(".message").filter(has=page.locator(".text", has_text=text))


def go_to(page, chat_id, message_id=None):
    """As the list of chats does it."""
    page.evaluate("([chat, message]) => loadstone.open(chat, message)", [chat_id, message_id])


def open_chat_id(page):
    return page.evaluate("JSON.parse(loadstone.place()).chat")


def attach(page, name, text):
    file = {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
    page.get_by_label("Files to attach").set_input_files(file)

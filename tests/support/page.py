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

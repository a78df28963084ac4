"""What a user does with the list of chats, the top bar and the drawer."""

from playwright.sync_api import expect

from tests.support.page import button


def chat_titles(page):
    return page.locator(".chat-row .title")


def open_chat(page, title):
    page.locator("#chats").get_by_title(title, exact=True).click()


def from_chat_menu(page, title, item):
    page.locator("#chats").get_by_title(title, exact=True).hover()
    button(page, f"Options for {title}").click()
    page.get_by_role("menuitem", name=item, exact=True).click()


def delete_chat(page, title):
    from_chat_menu(page, title, "Delete")


def setting(page, label):
    """A field of the drawer, which is opened if it is not."""
    if button(page, "Chat setup").get_attribute("aria-expanded") != "true":
        button(page, "Chat setup").click()
    return page.locator("#drawer form:not([inert])").get_by_label(label, exact=True)


def set_up(page, **choices):
    for label, text in choices.items():
        setting(page, label).select_option(label=text)
        expect_saved(page)


def expect_saved(page):
    expect(page.locator("#setup form:not([data-holds])")).to_be_visible()

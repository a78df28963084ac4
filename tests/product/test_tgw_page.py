from playwright.sync_api import expect

from tests.support.guide import write_files
from tests.support.page import open_tab, replies, turn
from tests.support.product import Server, wait_until

SCRIPTS = {
    "extensions/mood/script.py": """
import gradio as gr

params = {"display_name": "Moods", "mood": "calm"}

def state_modifier(state):
    return state | {"max_new_tokens": 2}

def chat_input_modifier(text, visible_text, state):
    return text, visible_text + " <i>heard</i>"

def output_modifier(string):
    return f"<b>{params['mood']}</b>"

def custom_css():
    return "body { --mood: glad; }"

def custom_js():
    return "document.body.dataset.mood = 'set';"

def ui():
    box = gr.Textbox(params["mood"], label="Mood")
    box.change(lambda text: params.update(mood=text), box, None)
""",
    "extensions/dated/script.py": """
import gradio as gr

def ui():
    gr.Textbox(show_copy_button=True)
""",
}


def test_a_scripts_tab_changes_the_reply_which_stays_text(tiny_llama, tmp_path, page):
    write_files(tmp_path, SCRIPTS)
    with Server("--model", tiny_llama, "--extensions", "dated", "mood", data=tmp_path) as server:
        page.goto(server.url)
        expect(page.locator("body")).to_have_attribute("data-mood", "set")
        expect(page.locator("body")).to_have_css("--mood", "glad")
        open_tab(page, "Dated")
        expect(page.get_by_text("show_copy_button").locator("visible=true")).to_be_visible()
        open_tab(page, "Moods")
        page.get_by_role("textbox", name="Mood").fill("glad")
        wait_until(lambda: "<b>glad</b>" in server.chat("Hi").text)
        open_tab(page, "Chat")
        turn(page, "Hi", 1)
        expect(replies(page)).to_have_text("<b>glad</b>")
        expect(page.locator(".message.user .text")).to_have_text("Hi <i>heard</i>")

"""The conversation column in a real browser. The tests share a server and a page."""

import pytest
from playwright.sync_api import expect

from loaders.errors import LoadstoneError
from loaders.protocol import Failure
from modules.chat.attachments import read_attachment
from modules.chat.chats import Setup
from tests.support.chats import erase_chat
from tests.support.page import (
    attach,
    button,
    composer,
    go_to,
    message,
    open_chat_id,
    open_tab,
    questions,
    replies,
    send,
    turn,
)
from tests.support.stage import add_chat, staged

TALK = ["One?", "First.", "Two?", "Second."]


@pytest.fixture(scope="module")
def served(tiny_llama, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    (data / "presets").mkdir()
    (data / "presets/Balanced.yaml").write_text("temperature: 0\nmax_tokens: 12")
    with staged(data, tiny_llama, ctx_size=512) as stage:
        yield stage


@pytest.fixture
def stage(served, monkeypatch):
    monkeypatch.setattr(served.backend, "generate", served.generate)
    yield served
    served.clear()


@pytest.fixture(scope="module")
def window(browser, served):
    permissions = ["clipboard-read", "clipboard-write"]
    context = browser.new_context(viewport={"width": 1280, "height": 800}, permissions=permissions)
    page = context.new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(served.url)
    composer(page).wait_for()
    yield page
    context.close()


@pytest.fixture
def tab(window):
    """At a new chat. `page` is then a second window."""
    go_to(window, "")
    composer(window).fill("")
    errors = len(window.page_errors())
    yield window
    assert window.page_errors()[errors:] == []


def shown(tab, stage, texts, **fields):
    go_to(tab, chat_id := add_chat(stage.store, texts, **fields))
    return chat_id


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def edit_box(page):
    return page.get_by_role("textbox", name="Edit the message")


def edit(page, old, new):
    button(message(page, old), "Edit").click()
    edit_box(page).fill(new)


def test_a_reply_waits_thinks_streams_and_is_announced_once(tab, stage):
    tab.evaluate("""() => {
        window.heard = [];
        const live = document.querySelector("#announcement");
        new MutationObserver(() => heard.push(live.textContent)).observe(live, {childList: true});
    }""")
    send(tab, "שלום")
    cue = stage.cue(tab)
    expect(tab.get_by_text("Reading the chat")).to_be_visible()
    expect(questions(tab)).to_have_css("direction", "rtl")
    cue.say(reasoning="Let me see")
    tab.get_by_text("Thinking", exact=True).and_(tab.locator("summary")).click()
    cue.say("Half")
    expect(replies(tab)).to_have_text("Half")
    expect(tab.locator(".message summary")).to_have_text("Reasoning")
    expect(tab.get_by_text("Let me see")).to_be_visible()
    cue.end(" and half.")
    facts = "Finished · tiny-llama · llama.cpp · 42.0 tokens/s · first token in 0.25 s"
    expect(tab.locator(".measures")).to_have_text(facts)
    assert tab.evaluate("heard") == ["The reply has ended. Half and half."]
    tab.locator(".message summary").click()
    expect(tab.get_by_text("Let me see")).to_be_hidden()


def test_the_composer_grows_and_only_a_plain_enter_sends(tab, stage):
    height = composer(tab).bounding_box()["height"]
    composer(tab).press_sequentially("a")
    composer(tab).press("Shift+Enter")
    composer(tab).dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    composer(tab).press_sequentially("b")
    assert composer(tab).bounding_box()["height"] > height
    composer(tab).press("Enter")
    assert stage.cue(tab).request.messages[-1].content == "a\nb"


def test_edits_and_regenerations_are_versions(tab, stage):
    chat_id = shown(tab, stage, TALK)
    edit(tab, "First.", "Firstly.")
    button(tab.locator(".editing"), "Save").click()
    expect(replies(tab)).to_have_text(["Firstly.", "Second."])
    expect(message(tab, "Firstly.")).to_contain_text("2 / 2")
    button(tab, "Previous version").press("Enter")
    expect(replies(tab)).to_have_text(["First.", "Second."])
    expect(button(tab, "Previous version")).to_be_focused()

    composer(tab).press("ArrowUp")
    expect(edit_box(tab)).to_have_value("Two?")
    edit_box(tab).fill("Three?")
    button(tab.locator(".editing"), "Send").click()
    stage.cue(tab).end("Third.")
    button(message(tab, "Third."), "Regenerate").click()
    stage.cue(tab).end("Thirdly.")
    expect(message(tab, "Thirdly.")).to_contain_text("2 / 2")
    assert stage.texts(chat_id) == ["One?", "First.", "Three?", "Thirdly."]
    button(message(tab, "Three?"), "Previous version").click()
    expect(replies(tab)).to_have_text(["First.", "Second."])

    edit(tab, "Second.", "Secondly")
    edit_box(tab).press("Control+Enter")
    expect(message(tab, "Secondly")).to_contain_text("2 / 2")
    button(tab, "Continue").click()
    stage.cue(tab).end(", then", "length")
    expect(message(tab, "Secondly, then")).to_contain_text("Edited · Cut at the length limit")


def test_copy_delete_and_branch(tab, stage):
    code = "if a < b:\n    pass\n"
    chat_id = shown(tab, stage, [*TALK[:3], answer := f"**So**\n\n```python\n{code}```"])
    button(message(tab, "So"), "Copy").click()
    assert clipboard(tab) == answer
    button(tab, "Copy code").click()
    assert clipboard(tab).strip() == code.strip()
    button(message(tab, "First."), "Branch into a new chat").click()
    expect(replies(tab)).to_have_text(["First."])
    button(message(tab, "First."), "Delete the message").click()
    button(tab, "Get a reply").click()
    stage.cue(tab).end("Anew.")
    expect(tab.locator(".complete .text")).to_have_text("Anew.")
    assert stage.texts(open_chat_id(tab)) == ["One?", "Anew."]
    assert stage.texts(chat_id) == [*TALK[:3], answer]


def test_a_failed_reply_is_retried_and_a_cut_one_continued(tab, stage):
    send(tab, "Go")
    stage.cue(tab).events.put(Failure("Out of memory.", "failed"))
    expect(tab.locator(".message .problem")).to_contain_text("Out of memory.")
    button(tab, "Try again").click()
    stage.cue(tab).end("Once upon", "length")
    expect(tab.locator(".measures")).to_contain_text("Cut at the length limit")
    expect(button(tab, "Previous version")).to_have_count(0)
    button(tab, "Continue").click()
    cue = stage.cue(tab)
    cue.say(" a time")
    expect(replies(tab)).to_have_text("Once upon a time")
    button(tab, "Stop").click()
    expect(tab.locator(".measures")).to_contain_text("Stopped")
    assert (cue.request.prefill, cue.was_cancelled) == ("Once upon", True)


def test_my_turn_is_written_into_the_composer_until_it_is_stopped(tab, stage):
    chat_id = shown(tab, stage, TALK)
    composer(tab).fill("And")
    button(tab, "Write my turn").click()
    (cue := stage.cue(tab)).say(" three?")
    expect(composer(tab)).to_have_value("And three?")
    button(tab, "Stop").click()
    expect(button(tab, "Send")).to_be_visible()
    stage.wait(tab, lambda: cue.was_cancelled)
    assert (composer(tab).input_value(), stage.texts(chat_id)) == ("And three?", TALK)


def test_the_inspector_shows_what_the_real_model_read_and_will_read(tab, served):
    turn(tab, "<b>Hi</b>", 1)
    reply, dialog = served.store.branch(open_chat_id(tab))[-1], tab.get_by_role("dialog")
    button(tab, "Show the prompt").click()
    expect(dialog).to_contain_text(f"{reply.details['prompt_tokens']} tokens")
    button(dialog, "Copy the prompt").click()
    assert clipboard(tab) == dialog.locator(".prompt").text_content()
    assert "<b>Hi</b>" in clipboard(tab) == served.store.prompt(reply.id)
    tab.keyboard.press("Escape")
    chat_id = shown(tab, served, ["Too old. " * 200, *TALK[1:]])
    composer(tab).fill("More")
    button(tab, "Show the next prompt").click()
    expect(dialog).to_contain_text("The next prompt")
    foretold = dialog.locator(".prompt").text_content()
    button(dialog, "Close").click()
    turn(tab, "More", 3)
    assert foretold == served.store.prompt(served.store.branch(chat_id)[-1].id)
    assert ("Too old" in foretold, "Two?" in foretold) == (False, True)


def test_what_the_model_no_longer_sees_is_marked(tab, stage):
    chat_id = shown(tab, stage, ["Zero?", "", *TALK])
    stage.store.save(stage.store.branch(chat_id)[-1].with_texts("Hidden.", ""))
    send(tab, "Three?")
    stage.cue(tab).accept(dropped=3)
    expect(tab.locator(".forgotten .text")).to_have_text(["Zero?", "", *TALK[:2], "Hidden."])
    expect(tab.get_by_text("The model no longer sees the messages above")).to_be_visible()


def test_files_are_chosen_dropped_or_pasted_and_show_their_cost(tab, stage):
    chips = tab.locator("#composer .chips li")
    attach(tab, "chosen.txt", "Alpha")
    cost = read_attachment("chosen.txt", b"Alpha", stage.backend.count_tokens, None).tokens
    expect(chips).to_have_text([f"chosen.txt{cost} tokens"])
    composer(tab).evaluate("""box => {
        const holding = (name) => {
            const data = new DataTransfer();
            data.items.add(new File([`Inside ${name}`], name));
            return data;
        };
        box.dispatchEvent(new DragEvent("drop", {dataTransfer: holding("a.py"), bubbles: true}));
        box.dispatchEvent(new ClipboardEvent("paste", {clipboardData: holding("b.md")}));
    }""")
    button(tab, "Remove a.py").click()
    attach(tab, "long.txt", "word " * 2000)
    expect(tab.locator("#refusal")).to_contain_text("long.txt")
    attach(tab, "blank.txt", " \n")
    expect(tab.locator("#refusal")).to_contain_text("blank.txt")
    send(tab, "Compare")
    read = stage.cue(tab).request.messages[-1].content
    assert [text in read for text in ("Alpha", "Inside b.md", "a.py")] == [True, True, False]
    expect(tab.locator(".message .chips bdi")).to_have_text(["chosen.txt", "b.md"])
    expect(chips).to_have_count(0)


def test_one_of_two_answers_is_kept(tab, stage):
    chat_id = shown(tab, stage, TALK[:2], setup=Setup(preset="Creative", versus_preset="Precise"))
    send(tab, "Which?")
    left, right, pair = stage.cue(tab), stage.cue(tab), tab.locator(".pair .message")
    left.end("Left")
    right.say("Right")
    expect(pair.locator(".text")).to_have_text(["Left", "Right"])
    right.end()
    button(pair.last, "Regenerate both").click()
    stage.cue(tab).end("Left")
    stage.cue(tab).end("Right")
    expect(tab.locator(".pair .complete")).to_have_count(2)
    expect(pair.locator("header")).to_have_text(["tiny-llamaCreative", "tiny-llamaPrecise"])
    assert pair.first.bounding_box()["y"] == pair.last.bounding_box()["y"]
    tab.set_viewport_size({"width": 390, "height": 844})
    assert pair.first.bounding_box()["y"] < pair.last.bounding_box()["y"]
    tab.set_viewport_size({"width": 1280, "height": 800})
    button(pair.last, "Keep this one").click()
    expect(replies(tab)).to_have_text(["First.", "Right"])
    expect(message(tab, "Right")).to_contain_text("4 / 4")
    assert stage.texts(chat_id)[-1] == "Right"


def test_a_character_has_a_name_a_picture_and_the_draft_typed_before_choosing_it(tab, stage):
    composer(tab).fill("Good day")
    character = stage.services.gallery.cards.find("Wren")
    go_to(tab, chat_id := stage.services.conversations.start(None, character))
    expect(tab.locator(".message header")).to_contain_text("Wren")
    assert tab.locator(".message img").evaluate("img => img.decode().then(() => img.naturalWidth)")
    expect(composer(tab)).to_have_value("Good day")
    stage.store.append(chat_id, stage.store.chat(chat_id).leaf_id, "system", "*Night falls*")
    expect(tab.get_by_role("article", name="System")).to_contain_text("*Night falls*")


def test_a_reload_keeps_drafts_files_and_edits_and_picks_up_the_reply(tab, stage):
    other = shown(tab, stage, ["Other?", "Other."])
    composer(tab).fill("For the other")
    chat_id = shown(tab, stage, TALK)
    send(tab, "Three?")
    cue = stage.cue(tab)
    edit(tab, "One?", "Half an edit")
    cue.say("Before")
    composer(tab).fill("Half a thought")
    attach(tab, "kept.txt", "Kept")
    expect(button(tab, "Remove kept.txt")).to_be_visible()
    expect(replies(tab).last).to_have_text("Before")
    expect(edit_box(tab)).to_have_value("Half an edit")
    tab.reload()
    expect(replies(tab).last).to_have_text("Before")
    cue.say(" and after")
    expect(replies(tab).last).to_have_text("Before and after")
    expect(edit_box(tab)).to_have_value("Half an edit")
    expect(composer(tab)).to_have_value("Half a thought")
    expect(button(tab, "Remove kept.txt")).to_be_visible()

    go_to(tab, other)
    expect(composer(tab)).to_have_value("For the other")
    cue.end(".")
    stage.wait(tab, lambda: stage.texts(chat_id)[-1] == "Before and after.")
    expect(replies(tab)).to_have_text(["Other."])
    assert stage.texts(other) == ["Other?", "Other."]


def test_a_second_tab_follows_a_reply_and_a_stale_one_keeps_its_text(tab, page, stage):
    chat_id = shown(tab, stage, TALK[:2])
    page.goto(f"{stage.url}/?chat={chat_id}")
    send(page, "Two?")
    (cue := stage.cue(page)).say("Sec")
    expect(replies(page).last).to_have_text("Sec")
    page.close()
    cue.end("ond.")
    expect(tab.locator(".complete .text")).to_have_text(["First.", "Second."])

    edit(tab, "One?", "Mine")
    with tab.expect_event("requestfailed"):  # from here on, it hears no news
        tab.route("**/conversation/watch", lambda route: route.abort())
    stage.store.append(chat_id, stage.store.chat(chat_id).leaf_id, "user", "Theirs")
    button(tab.locator(".editing"), "Save").click()
    expect(tab.locator("#refusal")).to_contain_text("went on in another window")
    send(tab, "Late")
    expect(composer(tab)).to_have_value("Late")
    tab.unroute("**/conversation/watch")
    expect(questions(tab).last).to_have_text("Theirs")
    expect(edit_box(tab)).to_have_value("Mine")
    assert stage.texts(chat_id) == [*TALK, "Theirs"]


def test_a_failed_read_is_shown_and_is_not_taken_for_a_new_chat(tab, stage, monkeypatch):
    def fail(*_):
        raise LoadstoneError("loadstone.db cannot be read: disk I/O error.", "store_failed")

    chat_id = add_chat(stage.store, TALK)
    chats = stage.store.chats()
    with monkeypatch.context() as patch:
        patch.setattr(stage.store, "outline", fail)
        go_to(tab, chat_id)
        expect(tab.locator("#unread")).to_contain_text("disk I/O error")
        send(tab, "Anyone?")
        expect(tab.locator("#refusal")).to_be_visible()
        expect(tab.locator("#welcome")).to_be_hidden()
    expect(replies(tab)).to_have_text(["First.", "Second."])
    expect(composer(tab)).to_have_value("Anyone?")
    assert (stage.store.chats(), stage.texts(chat_id)) == (chats, TALK)


def test_a_draft_outlives_a_chat_that_is_deleted_elsewhere(tab, stage):
    composer(tab).fill("Older")
    chat_id = shown(tab, stage, TALK)
    composer(tab).fill("Unsent")
    stage.services.conversations.delete(chat_id)
    expect(tab.locator("#welcome")).to_be_visible()
    assert (composer(tab).input_value(), open_chat_id(tab)) == ("Older\nUnsent", "")


def test_a_refusal_goes_when_its_cause_does(tab, stage):
    send(tab, "One?")
    (cue := stage.cue(tab)).say("First")
    expect(replies(tab)).to_have_text("First")
    send(tab, "Two?")
    expect(tab.locator("#refusal")).to_contain_text("Wait for the reply")
    cue.end()
    expect(tab.locator("#refusal")).to_be_hidden()
    tab.route("**/conversation/*", lambda route: route.abort())
    composer(tab).press("Enter")
    expect(tab.locator("#refusal")).to_contain_text("not answering")
    tab.unroute("**/conversation/*")
    expect(tab.locator("#refusal")).to_be_hidden()
    expect(composer(tab)).to_have_value("Two?")


def test_a_temporary_chat_leaves_no_trace(tab, stage):
    go_to(tab, chat_id := stage.services.archive.create(is_temporary=True))
    expect(tab.locator("#temporary")).to_contain_text("Nothing in it is saved")
    attach(tab, "quagga.txt", "quagga")
    expect(button(tab, "Remove quagga.txt")).to_be_visible()
    send(tab, "quagga?")
    stage.cue(tab).end("quagga!")
    edit(tab, "quagga!", "quagga edit")
    composer(tab).fill("quagga draft")
    assert "quagga" not in tab.title()
    tab.reload()
    expect(replies(tab)).to_have_text("quagga!")
    kept = tab.evaluate("JSON.stringify([sessionStorage, localStorage, history.state])")
    assert "quagga" not in kept
    assert chat_id not in tab.url
    files = [path for path in stage.services.data.rglob("*") if path.is_file()]
    assert not [path for path in files if b"quagga" in path.read_bytes()]

    erase_chat(stage.services.archive.temporary, chat_id)  # as a restart does
    expect(tab.locator("#welcome")).to_be_visible()
    send(tab, "Still private?")
    expect(questions(tab)).to_have_text("Still private?")
    assert open_chat_id(tab).startswith("temporary-")


def test_scrolling_up_loads_more_without_a_jump_and_a_reply_does_not_pull_it_back(tab, stage):
    shown(tab, stage, [f"Line {number}." for number in range(1000)])
    send(tab, "More")
    (cue := stage.cue(tab)).say("Word")
    expect(replies(tab).last).to_have_text("Word")
    expect(replies(tab).last).to_be_in_viewport()
    oldest = message(tab, "Line 962.")
    before = oldest.evaluate("""message => {
        document.querySelector("#transcript").scrollTop = 0;
        return message.getBoundingClientRect().y;
    }""")
    expect(tab.locator(".message")).to_have_count(80)
    assert oldest.bounding_box()["y"] == pytest.approx(before, abs=1)
    with tab.expect_response("**/conversation/watch") as watched:
        cue.say("\n\nand more" * 40)
    expect(replies(tab).last).to_contain_text("and more")
    assert oldest.bounding_box()["y"] == pytest.approx(before, abs=1)
    cue.end(" The end.")
    assert "Line 999." not in watched.value.text()  # only what changed is sent
    button(tab, "Go to the end").click()
    expect(tab.locator(".measures").last).to_be_in_viewport()
    expect(button(tab, "Go to the end")).to_be_hidden()
    open_tab(tab, "Presets")
    open_tab(tab, "Chat")
    expect(tab.locator(".measures").last).to_be_in_viewport()


def test_a_found_message_is_shown_wherever_it_is(tab, stage):
    chat_id = add_chat(stage.store, [f"Line {number}." for number in range(1000)])
    branch = stage.store.branch(chat_id)
    stage.store.append(chat_id, branch[0].id, "assistant", "Another branch")
    go_to(tab, chat_id, branch[500].id)
    expect(message(tab, "Line 500.")).to_be_in_viewport()
    expect(tab.locator(".message")).to_have_count(40)
    tab.locator("#transcript").press("End")
    expect(message(tab, "Line 559.")).to_be_attached()
    button(tab, "Go to the end").click()
    expect(message(tab, "Line 999.")).to_be_in_viewport()

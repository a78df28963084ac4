import json
import re
import shutil
import threading

from playwright.sync_api import expect

from modules.ui.conversation.notice import STARTER
from tests.support.models import EXL3, LLAMA_70B, safetensors_bytes
from tests.support.page import button, turn
from tests.support.processes import workers
from tests.support.product import OFFLINE, SMALL, Server, loadstone


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def find(page, text):
    page.get_by_role("textbox", name="Model to download").fill(text)
    button(page, "Find").click()


def control(page, label):
    return page.locator(".control").filter(has=page.get_by_label(label, exact=True))


def test_a_new_user_gets_a_model_in_one_click_and_recovers_from_a_crash(
    page, hub, tiny_llama, tmp_path
):
    hub.add_folder(STARTER.repo, tiny_llama)
    with Server("--ctx-size", 100, data=tmp_path, env={"HF_ENDPOINT": hub.url}) as server:
        page.goto(server.url)
        button(page, "Get the starter model").click()
        expect(page.locator(".pill")).to_have_text("SmolLM2-360M-Instruct · llama.cpp")
        turn(page, "Hi", 1)
        open_tab(page, "Models")
        workers(server.process.pid)[0].kill()
        expect(page.locator("#current")).to_contain_text("Its log ends")
        button(page, "Load again").click()
        expect(page.locator("#current")).to_contain_text("100 tokens in f16")
        button(page, "Unload").click()
        expect(page.locator(".pill")).to_have_text("No model")


def test_the_settings_follow_the_controls_and_are_saved(page, small_model, tmp_path):
    flags = ("--model-dir", small_model.parent.parent)
    legend = page.locator(".legend")
    with Server(*flags, data=tmp_path) as server:
        page.goto(server.url)
        open_tab(page, "Models")
        button(page, f"Settings for {SMALL}").click()
        expect(legend).to_contain_text("cache 180")
        expect(control(page, "Context size")).to_contain_text("from the model")

        context = page.get_by_label("Context size", exact=True)
        context.press_sequentially("4096", delay=150)  # each key redraws, and the field keeps up
        expect(legend).to_contain_text("cache 90")
        page.get_by_label("Cache type").select_option("q8")
        expect(legend).to_contain_text("cache 48")
        context.fill("many")
        expect(page.get_by_text("ctx_size must be a whole number")).to_be_visible()
        button(page, "Use it").click()
        expect(context).to_have_value("8192")

        expect(page.get_by_label("Compute type")).to_have_count(0)
        page.get_by_text("More settings").click()
        page.get_by_label("Flash attention").select_option("off")
        button(page, "Use transformers").click()
        expect(page.get_by_label("Compute type")).to_be_visible()
        expect(page.get_by_label("Flash attention")).to_have_value("off")
        expect(control(page, "Cache type")).to_contain_text("set by you")
        button(page, "Save for this model").click()
        expect(control(page, "Cache type")).to_contain_text("saved for this model")

    with Server(*flags, "--model", SMALL, data=tmp_path) as server:
        page.goto(server.url)
        open_tab(page, "Models")
        expect(page.locator("#current")).to_contain_text(re.compile("transformers on .* in q8"))
        expect(page.get_by_label("Loader", exact=True)).to_have_value("transformers")
        button(page, "Reset").click()
        expect(page.get_by_label("Loader", exact=True)).to_have_value("")
        page.get_by_label("Slider for the context").fill("1024")
        expect(page.locator("#plans")).to_contain_text("1,024 tokens")
        button(page, "Load with these").click()
        expect(page.locator("#current")).to_contain_text("1,024 tokens in f16")


def test_finding_queueing_and_deleting_a_model(page, hub, tiny_llama, tmp_path):
    hub.add_folder("o/tiny", tiny_llama)
    weights = safetensors_bytes({"model.layers.0.trellis": ("U8", 8)})
    config = json.dumps(LLAMA_70B | {"quantization_config": EXL3}).encode()
    hub.add("o/tiny", {"config.json": config, "model.safetensors": weights}, "exl3")
    online = {"data": tmp_path, "env": {"HF_ENDPOINT": hub.url}}
    with Server(**online) as server:
        page.goto(server.url)
        open_tab(page, "Download")
        find(page, "/")
        expect(page.get_by_text("Give a model as owner/name")).to_be_visible()
        find(page, "tiny")
        button(page, "Show o/tiny").first.click()
        expect(page.locator(".outlook")).to_have_text(
            [re.compile("^Fits: "), re.compile("^Will not run here")]
        )

        hub.gate = threading.Event()
        button(page, "Download main branch").click()
        expect(page.locator("#downloads")).to_contain_text(re.compile("MiB of .* MiB"))
        page.reload()
        open_tab(page, "Download")
        expect(button(page, "Pause")).to_be_visible()
    hub.gate.set()

    with Server(**online) as server:
        page.goto(server.url)
        open_tab(page, "Download")
        button(page, "Resume").click()
        expect(page.get_by_text("Downloaded and checked")).to_be_visible()
        open_tab(page, "Models")
        page.once("dialog", lambda dialog: dialog.dismiss())
        button(page, "Delete o/tiny").click()
        button(page, "Load o/tiny").click()
        expect(button(page, "Unload")).to_be_visible()
        page.once("dialog", lambda dialog: dialog.accept())
        button(page, "Delete o/tiny").click()
        expect(page.get_by_text("No models yet")).to_be_visible()
        assert not [*tmp_path.rglob("*.gguf"), *tmp_path.rglob("*.safetensors*")]


def test_another_apps_folder_is_offered_and_stays_added(page, tiny_llama, tmp_path):
    shutil.copytree(tiny_llama, tmp_path / "hub/models--o--theirs/snapshots/abcdef")
    with Server(data=tmp_path, env=OFFLINE | {"HF_HUB_CACHE": str(tmp_path / "hub")}) as server:
        page.goto(server.url)
        open_tab(page, "Models")
        button(page, "Add Hugging Face cache").click()
        expect(button(page, "Load o/theirs@abcdef")).to_be_visible()
        expect(button(page, "Delete o/theirs@abcdef")).to_have_count(0)
    assert "o/theirs@abcdef" in loadstone("list", data=tmp_path).stdout

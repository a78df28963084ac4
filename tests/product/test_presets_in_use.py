import json
import shutil

import pytest
import yaml
from playwright.sync_api import expect

from modules.paths import ROOT
from tests.support.page import button, open_tab
from tests.support.product import Server, loadstone, wait_until

SAMPLES = ROOT.parent / "shared" / "data"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/data is absent")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(tiny_llama, data, tmp_path_factory):
    model = shutil.copytree(tiny_llama, tmp_path_factory.mktemp("models") / "heron")
    config = model / "generation_config.json"
    stated = json.loads(config.read_bytes()) if config.exists() else {}
    config.write_text(json.dumps(stated | {"do_sample": True, "temperature": 9, "top_k": 200}))
    with Server("--model", model, "--loader", "llama.cpp", data=data) as server:
        wait_until(lambda: server.model_state() == "ready")
        yield server


def reply(server, **fields):
    response = server.chat("Hi", **{"temperature": None, "max_tokens": 6, "seed": 1} | fields)
    assert response.status_code == 200, (fields, response.text)
    assert response.json()["usage"]["completion_tokens"] > 0
    return response.json()["choices"][0]["message"]["content"]


def test_a_request_without_a_preset_follows_the_models_own_settings(server):
    as_stated = reply(server, preset="Precise", temperature=9, top_k=200)
    assert reply(server) == as_stated != reply(server, preset="Balanced")


@pytest.mark.known_fault("temperature 0 raises")
@needs_samples
def test_every_sample_imports_and_every_preset_then_generates(server, data):
    folders = [SAMPLES / name for name in ("cards", "lorebooks", "presets")]
    result = loadstone("import", *folders, "--json", data=data)
    report = json.loads(result.stdout)
    assert (result.returncode, report["skipped"]) == (0, [])
    assert all(each.keys() == {"kind", "id", "name"} for each in report["imported"])
    kinds = [each["kind"] for each in report["imported"] + report["already_here"]]
    counts = [len(list(folder.iterdir())) for folder in folders]
    counts[0] -= 1  # tgw-Example.png is the picture of tgw-Example.yaml
    assert [kinds.count(kind) for kind in ("character", "lorebook", "preset")] == counts

    names = [each["id"] for each in report["imported"] if each["kind"] == "preset"]
    texts = {name: reply(server, preset=name) for name in names}
    assert texts["tgw-2025-04-Deterministic"] == reply(server, preset="Precise", seed=2)
    assert texts["st-textgen-Deterministic"] == reply(
        server, preset="Precise", repetition_penalty=1.18, seed=2
    )
    assert len(set(texts.values())) > 2


@needs_samples
def test_the_picture_without_a_card_gets_a_message_that_says_so(tmp_path):
    result = loadstone("import", SAMPLES / "cards/tgw-Example.png", "--json", data=tmp_path)
    assert (result.returncode, json.loads(result.stdout)["imported"]) == (1, [])
    assert "no character card" in result.stderr


def test_what_is_exported_can_be_imported(tmp_path):
    (tmp_path / "ivo.yaml").write_text("name: Ivo\ngreeting: Olá\ncontext: A ferryman.", "cp1252")
    (tmp_path / "Wide.txt").write_text("top_p=0.9\r\ntop_k=0", "utf-16")
    (tmp_path / "River.json").write_text(
        '{"entries": {"0": {"key": ["ferry"], "content": "Old."}}}'
    )

    def run(*arguments):
        return loadstone(*arguments, data=tmp_path / "data", cwd=tmp_path)

    assert "Imported the preset Wide" in run("import", "ivo.yaml", "Wide.txt", "River.json").stdout
    assert yaml.safe_load(run("export", "preset", "wide").stdout)["top_p"] == 0.9
    assert json.loads(run("export", "lorebook", "River").stdout)["spec"] == "lorebook_v3"
    to_picture = ("export", "character", "Ivo", "--output", "card.png")
    assert run(*to_picture).returncode == 0
    assert "exists already" in run(*to_picture).stderr
    [copy] = json.loads(run("import", "card.png", "--json").stdout)["imported"]
    card = json.loads(run("export", "character", copy["id"]).stdout)
    assert (card["spec"], card["data"]["first_mes"]) == ("chara_card_v3", "Olá")


def test_a_preset_is_copied_edited_renamed_exported_and_deleted(page, server, data):
    def field(label):
        return form.get_by_label(label, exact=True)

    def saved(name):
        expect(form.get_by_role("heading")).to_have_text(name)
        expect(form).not_to_contain_text("Unsaved")
        return yaml.safe_load((data / "presets" / f"{name}.yaml").read_bytes())

    form = page.locator("#presets form")
    page.goto(server.url)
    open_tab(page, "Presets")
    expect(form).to_contain_text("heron states these settings in its generation_config.json")
    expect(field("Top-k")).to_have_value("200")

    button(page, "Open Balanced").click()
    expect(field("Name for your copy")).to_have_value("Balanced copy")
    field("Top-p").fill("7")
    expect(form).to_contain_text("Top-p must be a number from 0 to 1")
    field("Top-p").fill("")
    field("Slider for Temperature").fill("0.25")
    form.locator("summary", has_text="Temperature").click()
    field("Temperature last").check()
    expect(form.locator("summary", has_text="Temperature")).to_contain_text("1 changed")
    page.once("dialog", lambda question: question.dismiss())
    button(page, "Open Precise").click()
    open_tab(page, "Models")
    open_tab(page, "Presets")
    button(page, "Save a copy").click()
    expected = {"loadstone": 1, "temperature": 0.25, "min_p": 0.05}
    assert saved("Balanced copy") == expected | {"temperature_last": True}

    field("Temperature last").uncheck()
    field("Name").fill("Calm &")
    button(page, "Rename and save").click()
    assert saved("Calm &") == expected
    assert reply(server, preset="Balanced copy") == reply(server, preset="Calm &")
    with page.expect_download() as download:
        button(page, "Export").click()
    assert yaml.safe_load(download.value.path().read_bytes()) == expected

    button(page, "Make it the default").click()
    expect(button(page, "Open Calm &")).to_contain_text("Default")
    assert reply(server) == reply(server, preset="Calm &")
    page.once("dialog", lambda question: question.accept())
    button(page, "Delete").click()
    expect(button(page, "Open Recommended")).to_contain_text("Default")
    assert not (data / "presets/Calm &.yaml").exists()


def test_an_imported_preset_keeps_what_its_form_cannot_change(page, server, data):
    form, text = page.locator("#presets form"), "loadstone: 1\nwobble: 3\ndry_multiplier: 0.8"
    page.goto(server.url)
    open_tab(page, "Extensions")
    switch = page.get_by_role("switch", name="DRY and XTC")
    switch.click()
    expect(switch).not_to_be_checked()
    open_tab(page, "Presets")
    file = {"name": "Kept.yaml", "mimeType": "text/plain", "buffer": text.encode()}
    page.locator("#presets").get_by_label("Import").set_input_files(file)
    expect(page.locator("#presets [role=status]")).to_contain_text("No sampler here has wobble")
    form.locator("summary", has_text="DRY").click()
    expect(form.get_by_label("DRY multiplier", exact=True)).to_be_disabled()
    expect(form).to_contain_text("The extension DRY and XTC is not running")
    form.get_by_label("Top-k", exact=True).fill("5")
    expect(form).to_contain_text("Unsaved")
    form.get_by_label("Top-k", exact=True).press("Enter")
    expect(form).not_to_contain_text("Unsaved")
    assert yaml.safe_load((data / "presets/Kept.yaml").read_bytes()) == yaml.safe_load(text) | {
        "top_k": 5
    }
    open_tab(page, "Extensions")
    switch.click()
    expect(switch).to_be_checked()

"""Whatever is imported is refused with a reason, or can then be listed, used and exported."""

import io
import json
import re
import shutil
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modules.characters import editing
from modules.characters.personas import tavern_personas
from modules.chat.attachments import read_attachment
from modules.chat.exporting import as_json, as_markdown
from modules.services import Services
from tests.support.cards import WORLD, as_file, charx, picture, png_card, v3
from tests.support.casts import book, chat, entry, hooks_for, request_for
from tests.support.chat_samples import CHATGPT, TAVERN, TGW
from tests.support.damage import damaged_bytes, damaged_documents, read_or_refused
from tests.support.documents import docx_of, pdf_of, zip_of
from tests.support.models import write_gguf
from tests.support.moving import bring, lines, turns, write_files, zipped

pytestmark = pytest.mark.parser

ICON = {"type": "icon", "name": "main", "uri": "embeded://a.png", "ext": "png"}
LORE = book(entry("Owls hoot.", ["owl", "/o+/i"], {"depth": 2, "sticky": 1}, position=4), name="B")
MORE = {"world": "B", "depth_prompt": {"prompt": "P", "depth": 1}, "loadstone": {"lorebooks": []}}
CARD = v3(
    first_mes="Hi {{user}}",
    tags=["a"],
    alternate_greetings=["Ho"],
    assets=[ICON],
    character_book=LORE,
    extensions=MORE,
)
OLD_CARD = {"char_name": "Ivo", "char_persona": "A", "char_greeting": "Hi", "tags": "a, b"}
YAML = (
    b"name: &n Ivo\ngreeting: |\n  Hi\ncontext: 1.10\ntags: [*n, 2024-01-02, !!binary aGk=]\n",
    b"name: Ana\nuser_bio: A traveller.\n",
)
PICTURES = [picture(kind=kind) for kind in ("PNG", "JPEG", "WEBP", "GIF", "AVIF")]
PRESETS = (
    {"temp": 1.2, "rep_pen": 1.1, "dynatemp": True, "min_temp": 0, "sampler_order": [5, 0]}
    | {"banned_tokens": "[4]", "logit_bias": [{"text": "[7]", "value": 1}], "samplers": ["min_p"]},
    {"temperature": 2, "tail_free_sampling": 0.9, "order": [3, 0], "seed": 1, "max_tokens": 9},
    {"do_sample": True, "dynatemp": 1, "sampler_priority": "top_k,min_p", "json_schema": {"a": 1}},
    {"loadstone": 1, "description": "A", "stop": ["a"], "logit_bias": {"7": 1}, "x": {"y": [1]}},
)
PRESET_TEXTS = b"do_sample=True,\ntop_k=4\n", b"loadstone: 1\nx: !!set {a}\n2024-01-02: [.inf]\n"
OWN_CHAT = {"format": "loadstone-chat", "version": 1, "title": "T", "leaf_id": 2, "origin": "a b c"}
OWN_CHAT |= {"setup": {"character": "a", "preset": "b", "system": "c"}, "updated_at": 9}
OWN_CHAT["messages"] = [
    {"id": 1, "role": "user", "content": "Q", "attachments": [{"text": "a", "tokens": 1}]},
    {"id": 2, "parent_id": 1, "role": "assistant", "content": "A", "prompt": "P", "created_at": 9}
    | {"details": {"model": "m", "receipts": ["a"], "warnings": ["w"], "notes": {"a": "b"}}},
]
PARTS = {"id": 1, "messages": [{"role": "user", "content": [{"type": "text", "text": "Q"}]}]}
CHATS = TGW, TAVERN, CHATGPT, PARTS, OWN_CHAT, [turns("Q", "A")] * 2


def saved_as(*documents):
    return damaged_documents(*documents).map(as_file) | damaged_bytes(*map(as_file, documents))


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return Services(tmp_path_factory.mktemp("data"))


def imported(services, *files):
    for folder in ("characters", "lorebooks", "personas", "presets"):
        shutil.rmtree(services.data / folder, ignore_errors=True)
    outcome = services.importer.import_files(files)
    assert outcome.succeeded or outcome.skipped
    assert all(0 < len(each.reason) < 2000 for each in outcome.skipped)
    return outcome.imported


@given(
    saved_as(CARD, OLD_CARD, WORLD, {"spec": "lorebook_v3", "data": LORE})
    | damaged_bytes(*YAML)
    | damaged_bytes(*(png_card(kind, ccv3=CARD) for kind in ("tEXt", "zTXt", "iTXt")))
    | damaged_bytes(charx({"card.json": as_file(CARD), "a.png": picture()}))
)
def test_cards_lorebooks_and_personas(services, data):
    gallery = services.gallery
    for each in imported(services, ("a.json", data)):
        assert gallery.problems() == []
        if each.kind == "lorebook":
            gallery.export_lorebook(each.id)
            editing.book_form(gallery.books.document(each.id)["data"])
        elif each.kind == "character":
            cast = gallery.cast(each.id, None)
            editing.card_form(cast.character)
            gallery.export_character_png(each.id)
            card, books = cast.character.data, cast.lorebooks
            request_for(services.extensions, chat("Hi", "owl"), card=card, books=books)
        assert bring(services, data, "a.json").imported == []


@given(damaged_bytes(*PICTURES))
def test_pictures(services, data):
    [card] = imported(services, ("a.yaml", YAML[0]), ("a.png", data))
    assert bool(services.gallery.thumbnail(card.id)) != bool(card.notes) or not data


@given(saved_as(*PRESETS) | damaged_bytes(*PRESET_TEXTS), st.sampled_from(["a.yaml", "a.txt"]))
def test_presets(services, data, name):
    for each in imported(services, (name, data)):
        if each.kind == "preset":
            services.presets.values(each.id, None)
            services.presets.export(each.id)
            assert bring(services, data, name).imported == []


@given(
    saved_as(*CHATS)
    | damaged_bytes(lines(*TAVERN).encode(), zipped({"conversations.json": [CHATGPT]}))
)
def test_chats(services, data):
    for each in imported(services, ("a.json", data)):
        if each.kind == "chat":
            whole = services.store.whole(services.store.chat(each.id))
            assert json.loads(as_json(whole))["title"] == whole.chat.title
            as_markdown(whole)


@given(st.text("a./\\: \0\ud800é", max_size=6), st.sampled_from(["", ".yaml", ".png", ".json"]))
def test_the_names_of_files(services, stem, suffix):
    contents = b"greeting: Hi", b"top_k: 1", as_file(WORLD), as_file(TGW), picture()
    imported(services, *((stem + suffix, each) for each in contents))
    assert services.gallery.problems() == []


SETTINGS = {"power_user": {"personas": {"a": "A"}, "persona_descriptions": {"a": {}}}}


@given(damaged_documents(SETTINGS))
def test_sillytaverns_personas(settings):
    assert all(each.name.encode() for each in tavern_personas(settings))


MODELS = {"m.*": {"loader": "llama.cpp", "n_ctx": 64, "cpu": True, "cache_type": "q8_0", "x": 1}}


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("tgw") / "models").mkdir()
    write_gguf(folder / "m.gguf")
    return folder.parent


@given(saved_as(MODELS), damaged_bytes(b"--listen --model-dir ~nobody-here-at-all\n"))
def test_the_settings_of_models(services, install, settings, flags):
    flags = re.sub(rb"[./\\]|~(?!nobody-)", b"_", flags)  # so that it names no real folder
    write_files(install, {"models/config-user.yaml": settings, "CMD_FLAGS.txt": flags})
    services.database.run("DELETE FROM records WHERE kind = 'load_settings'")
    assert services.importer.import_paths([install]).model_folders


def made_of(pieces):
    return st.lists(st.sampled_from([*pieces.split(), " ", "\n"]), max_size=14).map("".join)


@given(
    made_of(
        r"{{ {{ }} }} { :: : , \, // random pick roll 2d6 d0 ² -1 reverse setvar getvar a trim "
        "description hidden_key time original <USER> . @@ @@@ @@depth @@role @@is_greeting 9"
    )
)
def test_macros_and_decorators(services, text):
    card = dict.fromkeys(("description", "system_prompt", "first_mes"), text)
    request_for(services.extensions, chat("Hi", "a"), card=card, books=[book(entry(text, "a"))])
    hooks = hooks_for(services.extensions, card=card)
    assert all(hooks.greetings())
    assert hooks.warnings == []


@given(
    made_of(
        r"( ) [ ] [^] { } {9} {e<=1} (? (?R) (?1) (?<= (?V1) (?r) (*SKIP) "
        r"+ * ? | \ \1 \K a ß"
    )
)
def test_the_patterns_of_lore(services, source):
    lore = book(entry("Maybe", f"/{source}/i"), entry("Surely", "a"))
    request = request_for(services.extensions, chat("a " + "aß" * 20), card={}, books=[lore])
    assert any("Surely" in each.content for each in request.messages)


def attached(data):
    attachment = read_or_refused(read_attachment, "a", data, None, None)
    assert not attachment or (attachment.text.encode().strip() and "\0" not in attachment.text)


@given(damaged_bytes(*("Größe\r\n5 €".encode(each) for each in ("utf-8", "utf-16", "cp1252"))))
def test_attached_text(data):
    attached(data)


def docx_with(body):
    with zipfile.ZipFile(io.BytesIO(docx_of())) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    return zip_of(parts | {"word/document.xml": body})


BODY = (
    b'<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"><w:body>'
    b"<w:tbl><w:tr><w:tc><w:p><w:r><w:t>Words in a cell</w:t></w:r></w:p></w:tc></w:tr></w:tbl>"
    b"</w:body></w:document>"
)


@pytest.mark.long  # each takes a process
@given(damaged_bytes(pdf_of("One", "Two")) | damaged_bytes(BODY).map(docx_with))
def test_attached_documents(data):
    attached(data)

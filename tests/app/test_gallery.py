import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from loaders.errors import LoadstoneError
from modules.characters import folder
from modules.characters.card import Card, Persona
from modules.characters.gallery import Gallery
from modules.paths import ROOT
from tests.support.cards import SHARED, WORLD, as_file, colour_of, gallery_in, picture, v2
from tests.support.moving import bring

OURS = {"loadstone:quill": "Quill", "loadstone:sprocket": "Sprocket", "loadstone:wren": "Wren"}


@pytest.fixture
def gallery(tmp_path):
    return gallery_in(tmp_path / "data")


def add(gallery, document, name="a.json", picture=None):
    return gallery.import_file(as_file(document), name, picture)


def lore_of(gallery, character):
    books = gallery.cast(character, None).lorebooks
    return [[entry["content"] for entry in book["entries"]] for book in books]


def test_our_own_characters_are_whole(gallery):
    assert (gallery.characters(), gallery.problems()) == (OURS, [])
    for id in OURS:
        card = gallery.cast(id, None).character
        assert all([card.text("mes_example"), card.data["alternate_greetings"], card.picture])
        assert not card.preset or (ROOT / "presets" / f"{card.preset}.yaml").is_file()
    assert "Halcyon" in lore_of(gallery, "wren")[0][0]


def test_an_import_never_overwrites_even_beside_another(tmp_path):
    def imported(number):
        return add(gallery_in(tmp_path), v2(description=str(number))).id

    ids = list(ThreadPoolExecutor(4).map(imported, range(8)))
    cast = gallery_in(tmp_path).cast
    assert [cast(id, None).character.text("description") for id in ids] == [*"01234567"]


def test_a_character_is_found_by_id_or_name_unless_that_is_ambiguous(gallery):
    add(gallery, v2("Zoë Ash"))
    assert gallery.cards.find("ZOE\u0308 ash") == gallery.cards.find("zoë-ash") == "zoë-ash"
    assert "id is zoë-ash-2" in add(gallery, v2("Zoë Ash", scenario="Rain")).notes[0]
    refusals = {"Zoë Ash": "Use an id: zoë-ash, zoë-ash-2", "wre": r"Try Wren \(loadstone:wren\)\."}
    for wanted, problem in (refusals | {"../gallery": "There is no character"}).items():
        with pytest.raises(LoadstoneError, match=problem) as caught:
            gallery.cast(wanted, None)
        assert caught.value.code == "invalid_request"


@pytest.mark.parametrize(
    "name", ["../marker", "..\\marker", "/a/b", "CON", "🦊", "a:b", "長" * 300]
)
def test_no_name_leads_out_of_the_folder(gallery, tmp_path, name):
    id = add(gallery, v2(name), picture=picture()).id
    assert gallery.cast(name, None).character.name == name
    written = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {tmp_path / "data/characters" / f"{id}.{kind}" for kind in ("json", "png")}
    gallery.cards.delete(id)
    assert not any(path.exists() for path in written)


def test_a_damaged_file_is_named_and_kept_and_hides_no_other(gallery, tmp_path):
    add(gallery, v2("Ada"))
    damaged = {"characters/ivo.json": "{", "characters/b.json": "null", "lorebooks/c.json": ""}
    damaged |= {"personas/d.json": "[]", "gallery.json": "{"}
    for name, text in damaged.items():
        (path := tmp_path / "data" / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
    assert gallery.characters() == {"ada": "Ada"} | OURS
    named = {problem.partition(" cannot be read")[0] for problem in gallery.problems()}
    assert named == {str(tmp_path / "data" / name) for name in damaged}
    assert gallery.cast("Ada", None).persona == Persona()
    assert add(gallery, v2("Ivo")).id == "ivo-2"
    with pytest.raises(LoadstoneError, match="Mend it"):
        gallery.users.set_default("d")
    assert {name: (tmp_path / "data" / name).read_text() for name in damaged} == damaged


def test_a_listing_reads_only_the_files_that_changed(gallery, tmp_path, monkeypatch):
    add(gallery, v2("Ada"))
    gallery.characters()
    read, parse = [], folder.parse
    monkeypatch.setattr(folder, "parse", lambda data: read.append(data) or parse(data))
    (tmp_path / "data/characters/Mine.yaml").write_bytes(by_hand := b"name: Bo\ngreeting: Hi")
    assert gallery.characters() == gallery.characters() == {"ada": "Ada", "Mine": "Bo"} | OURS
    assert read == [by_hand]


def test_only_the_users_own_characters_change(tmp_path):
    gallery = gallery_in(tmp_path, [("zoo", Card({"name": "Owl"}, picture(kind="JPEG")))] * 2)
    assert gallery.characters() == OURS | {"zoo:owl": "Owl", "zoo:owl-2": "Owl"}
    for id, copy in {"zoo:owl": "owl", "loadstone:wren": "wren"}.items():
        card = gallery.cards.get(id)
        assert gallery.cards.save(id, Card(card.data | {"scenario": "New"}, card.picture)) == copy
        assert gallery.cards.get(id) == card
        assert all(map(gallery.thumbnail, (id, copy)))
        with pytest.raises(LoadstoneError, match="so it stays"):
            gallery.cards.delete(id)


def test_a_thumbnail_follows_the_picture(gallery):
    id = add(gallery, v2(), picture=picture("black", "WEBP")).id
    for colour, shade in (("white", 255), ("black", 0)):
        gallery.cards.save(id, Card(gallery.cards.get(id).data, picture(colour)))
        shown = base64.b64decode(gallery.thumbnail(id).removeprefix("data:image/webp;base64,"))
        assert colour_of(shown) == pytest.approx([shade] * 3, abs=3)
    gallery.cards.save(id, Card(gallery.cards.get(id).data))
    assert gallery.thumbnail(id) is gallery.thumbnail("nobody") is None


def test_a_bad_picture_does_not_stop_its_character(gallery):
    imported = add(gallery, v2(), picture=picture()[:45])
    assert "imported without it" in imported.notes[0]
    assert gallery.cards.get(imported.id).picture is None


def test_search_wants_every_word_and_puts_names_first(gallery):
    add(gallery, v2("Ada", description="Ivo's MILL", tags=["River"]))
    add(gallery, v2("Ivo"))
    assert list(gallery.cards.search("ivo")) == ["ivo", "ada"]
    assert list(gallery.cards.search("river mill")) == ["ada"]


def test_cards_come_only_through_the_extensions(tmp_path):
    def read_own(data, name):
        return Card({"name": data.decode()}) if name.endswith(".own") else None

    gallery = Gallery(tmp_path, read_own, list)
    assert gallery.import_file(b"Owl", "a.own").name == "Owl"
    with pytest.raises(LoadstoneError, match="Turn on character_cards"):
        add(gallery, v2())


def test_a_world_file_becomes_a_v3_book(gallery):
    entry = {"uid": "3", "key": "a, b", "keysecondary": ["c"], "content": "A\r\n", "order": "5"}
    entry |= {"position": "4", "depth": "2", "disable": "false", "excludeRecursion": True}
    entry |= {"scanDepth": None, "sticky": "often", "delayUntilRecursion": 2, "x": [1]}
    imported = add(gallery, {"entries": {"3": entry}, "y": 1}, "Vale.json")
    assert (imported.kind, imported.name, lore_of(gallery, None)) == ("lorebook", "Vale", [])
    gallery.books.use_everywhere(imported.id, True)
    more = {"position": 4, "depth": 2, "exclude_recursion": True, "delay_until_recursion": 2}
    wanted = {"id": 3, "keys": ["a", "b"], "secondary_keys": ["c"], "content": "A\n", "x": [1]}
    wanted |= {"insertion_order": 5, "enabled": True, "position": "after_char", "use_regex": True}
    assert gallery.cast(None, None).lorebooks[0]["entries"] == [wanted | {"extensions": more}]
    exported = gallery.export_lorebook("VALE")
    book = json.loads(exported)["data"]
    assert (book["y"], book["entries"][0]["extensions"]["sticky"]) == (1, "often")
    assert gallery.export_lorebook(gallery.import_file(exported, "b.json").id) == exported


def test_each_book_that_applies_comes_once(gallery):
    vale, both = add(gallery, WORLD, "The Vale.json").id, ["The mill is shut.", "The ford is deep."]
    own = {"name": "The Vale", "entries": [{"keys": ["mill"], "content": "The mill is shut."}]}
    add(gallery, v2("Named", extensions={"world": "the vale"}))
    add(gallery, v2("Linked", extensions={"loadstone": {"lorebooks": [vale, "gone", vale]}}))
    add(gallery, v2("Holder", extensions={"world": "The Vale"}, character_book=own))
    assert lore_of(gallery, "Holder") == [both[:1]]
    for is_on in (False, True):
        gallery.books.use_everywhere(vale, is_on)
        assert lore_of(gallery, "Named") == lore_of(gallery, "Linked") == [both]
        assert lore_of(gallery, "Quill") == [both] * is_on
    assert lore_of(gallery, "Holder") == [both[:1], both[1:]]
    gallery.books.delete(vale)
    assert (lore_of(gallery, "Linked"), gallery.books.everywhere) == ([], [])


@pytest.mark.parametrize(
    ("name", "id", "shown"),
    [("सीता", "सीता", "सीता"), ("Ivo ❤️", "ivo", "Ivo ❤️"), ("A\x1b[2J\nB", "a-2j-b", "A [2J B")],
)
def test_a_name_makes_a_readable_id_and_a_single_line(gallery, name, id, shown):
    imported = gallery.import_file(as_file(v2(name)), "a.json")
    assert (imported.id, imported.name) == (id, shown)
    assert gallery.cards.get(id).data["name"] == name


def test_plain_user_can_be_asked_for_unless_a_persona_has_that_name(gallery):
    gallery.users.set_default(gallery.users.save("", Persona("Robin")))
    assert gallery.cast(None, "User").persona == Persona()
    gallery.users.save("", Persona("User", "A pilot"))
    assert gallery.cast(None, "User").persona.description == "A pilot"


def test_a_file_cut_off_before_any_mark_of_a_card_is_called_damaged(services):
    [skipped] = bring(services, b'{"name": "Ivo", "descr', "a.json").skipped
    assert "not valid JSON" in skipped.reason


def test_personas_and_the_default_one(gallery):
    imported = gallery.import_file(b"name: Robin\nuser_bio: A pilot", "Me.yaml")
    assert (imported.kind, gallery.personas()) == ("persona", {"robin": "Robin"})
    assert gallery.cast(None, None).persona == Persona()
    gallery.users.set_default("robin")
    assert gallery.cast(None, None).persona == Persona("Robin", "A pilot")
    gallery.users.delete("robin")
    assert gallery.cast(None, None).persona == Persona()
    with pytest.raises(LoadstoneError, match="There is no persona 'Robin'"):
        gallery.cast(None, "Robin")


def test_files_chosen_together_each_get_an_outcome(services):
    files = {"Ivo.yaml": b"name: Ivo\ngreeting: Hi", "Ivo.png": picture("blue"), "b.png": picture()}
    files |= {"c.json": as_file(WORLD)[:-9].replace(b'"order"', b'"keysecondary"'), "d.txt": b"Hi"}
    outcome = services.importer.import_files(files.items())
    reasons = {each.path: each.reason[:20] for each in outcome.skipped}
    refused = {"b.png": "The picture holds no", "c.json": "It is not valid JSON"}
    assert reasons == refused | {"d.txt": "It is not a chat, ch"}
    assert colour_of(services.gallery.cards.get("Ivo").picture) == (0, 0, 255)


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data")
def test_every_real_file_imports(services):
    gallery = services.gallery
    paths = [*SHARED.glob("cards/*"), *SHARED.glob("lorebooks/*")]
    outcome = services.importer.import_files((path.name, path.read_bytes()) for path in paths)
    came = outcome.imported + outcome.already_here
    assert (len(came), outcome.skipped) == (len(paths) - 1, [])  # one is a portrait
    gallery.books.use_everywhere("eldoria", True)
    for id in gallery.characters():
        assert gallery.cards.get(id).text("first_mes")
    assert [len(book) for book in lore_of(gallery, "seraphina")] == [4]

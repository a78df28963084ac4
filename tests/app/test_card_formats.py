import base64
import itertools
import json
import zipfile
from contextlib import suppress

import pytest

from loaders.errors import LoadstoneError
from modules.characters import png
from modules.characters.card import Card
from modules.characters.formats import card_json, card_png, read_card
from tests.support.cards import (
    SHARED,
    as_file,
    cards_in_png,
    charx,
    colour_of,
    picture,
    png_card,
    v2,
    v3,
)
from tests.support.moving import bring

FIELDS = ("name", "description", "scenario", "first_mes", "mes_example")


def asset(uri, name="main", type="icon"):
    return {"type": type, "name": name, "uri": uri, "ext": "png"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name: Ivo\ngreeting: Hi\ncontext: A miller", ("Ivo", "A miller", "", "Hi", "")),
        ("name: Ivo\ncontext: A\nexample_dialogue: B", ("Ivo", "A", "", "", "B")),
        ("name: ''\nbot: Ivo\ncontext: A", ("Ivo", "A", "", "", "")),
        ("<|bot|>: Ivo\ncontext: A\nchar_persona: Old", ("Ivo", "A", "", "", "")),
        ("greeting: Hi\ncontext: null", ("file", "", "", "Hi", "")),
        ("name: 007\ngreeting: No\ncontext: 1.10", ("007", "1.10", "", "No", "")),
        ("name: 2049\ngreeting: 2024-01-02", ("2049", "", "", "2024-01-02", "")),
        ('{"name": "Ivo", "description": "A"}', ("Ivo", "A", "", "", "")),
        ('{"name": "Ivo", "description": "A", "avatar": "none"}', ("Ivo", "A", "", "", "")),
        ("name: Ivo\ncontext:", ("Ivo", "", "", "", "")),
        ('{"data": {"name": "Ivo", "first_mes": "Hi"}}', ("Ivo", "", "", "Hi", "")),
        (
            '{"char_name": "Ivo", "char_persona": "A", "world_scenario": "B",'
            ' "char_greeting": "C", "example_dialogue": "D"}',
            ("Ivo", "A", "B", "C", "D"),
        ),
    ],
)
def test_flat_cards_of_every_age_are_read(text, expected):
    card = read_card(text.encode(), "folder\\file.yaml")
    assert tuple(card.data[field] for field in FIELDS) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text", ["name: Zoë\ncontext: |\n  “A”\n  B\n", '{"name": "Zoë",\n"context": "“A”\\nB\\n"}']
)
def test_the_way_a_file_was_saved_makes_no_difference(text, encoding):
    card = read_card(text.replace("\n", "\r\n").encode(encoding), "a")
    assert (card.name, card.data["description"]) == ("Zoë", "“A”\nB\n")


@pytest.mark.known_fault("a V2 JSON card imports blank")
def test_a_v2_card_gives_its_name_and_greeting_and_another_shape_is_refused(services):
    card = b'{"spec":"chara_card_v2","data":{"name":"Ivo","first_mes":"Hello"}}'
    [imported] = bring(services, card, "a.json").imported
    assert (imported.name, services.gallery.cards.get("ivo").text("first_mes")) == ("Ivo", "Hello")
    outcome = bring(services, card.replace(b"data", b"body"), "a.json")
    assert (outcome.imported, "no `data`" in outcome.skipped[0].reason) == ([], True)


@pytest.mark.known_fault("a picture with no card crashes the import")
def test_a_picture_with_no_card_is_said_to_hold_none(services):
    real = [(path.name, path.read_bytes()) for path in SHARED.glob("cards/tgw-Example.png")]
    files = [("a.webp", picture(kind="WEBP")), ("b.jpg", picture(kind="JPEG")), *real]
    outcome = services.importer.import_files(files)
    said = ["holds no character card" in each.reason for each in outcome.skipped]
    assert said == [True] * len(files)


@pytest.mark.known_fault("real cards: after the pixels, two in one, CRLF, old keys, two lorebooks")
@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data")
def test_what_the_real_cards_do(services):
    def real(name):
        return read_card((SHARED / "cards" / name).read_bytes(), name)

    assert [real(f"v2-{name}.png").name for name in ("Gloria", "Seraphina")] == [
        real(name).name for name in ("v2-Gloria.json", "v3-Seraphina.json")
    ]
    both = real("v3-Seraphina.png")
    assert both.data == both.data | cards_in_png(both.picture)["ccv3"]["data"]
    assert ("\r" in both.data["description"], "\r" in both.text("description")) == (True, False)
    old = json.loads((SHARED / "cards/tgw-2023-Example.json").read_bytes())
    wanted = [old[key] for key in ("char_name", "char_persona", "char_greeting")]
    card = real("tgw-2023-Example.json")
    assert [card.data[field] for field in ("name", "description", "first_mes")] == wanted
    services.importer.import_paths([SHARED / "lorebooks/Eldoria.json"])
    books = services.gallery.books.document("Eldoria")["data"], both.data["character_book"]
    apart, held = ([entry["keys"] for entry in each["entries"]] for each in books)
    assert (apart, len(held)) == (held, 4)


def test_a_text_that_goes_unused_is_named():
    card = read_card(b"name: Ivo\ngreeting: Hi\ndescription: A\ncontext: B", "a")
    assert "The one in context is kept, but not used." in card.notes[0]
    assert read_card(b"name: Ivo\ngreeting: Hi\ndescription: A\ncontext: A", "a").notes == ()


def test_loose_types_read_like_clean_ones():
    def card(number, flag, words, greetings, nothing):
        entry = {"keys": words, "insertion_order": number, "enabled": flag}
        book = {"scan_depth": number, "entries": [entry | {"extensions": {"depth": number}}]}
        data = {"tags": words, "alternate_greetings": greetings, "scenario": nothing}
        data["extensions"] = {"depth_prompt": {"depth": number}}
        return read_card(as_file(v2(character_book=book, **data)), "a")

    loose = card("4", "false", "a, /b{1,2}/i", "Hi, you", None)
    assert card_json(loose) == card_json(card(4, False, ["a", "/b{1,2}/i"], ["Hi, you"], ""))
    assert loose.data["character_book"]["scan_depth"] == 4


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"null",
        b"[1]",
        b"temperature: 0.7",
        b"do_sample=True\ntop_p=0.1",
        b'{"half": ',
        b"name: Robin\nuser_bio: A pilot",
        b"name2: AI\ngreeting: Hi\nmode: chat",
        b"user: U\nbot: B\nturn_template: T\ncontext: C",
        b'{"name": "left-pad", "description": "Pads", "version": "1.0"}',
        b'{"name": "Lore", "description": "", "entries": []}',
        charx({"backup.json": "{}"}),
    ],
    ids=range(12),
)
def test_other_files_are_not_cards(data):
    assert read_card(data, "a") is None


ALIASES = "".join(f"x{n + 1}: &x{n + 1} [*x{n}, *x{n}, *x{n}, *x{n}]\n" for n in range(30))
REFUSED = {
    "png": (picture(), "holds no character card"),
    "cut png": (picture()[:50], "cut short"),
    "bad base64": (png_card(chara="!!x!!"), "card in the picture is damaged"),
    "other json": (png_card(chara={"a": 1}), "none of a card's fields"),
    "cut json": (as_file(v2())[:-3], "not valid JSON"),
    "bad yaml": (b"name: Ivo\ngreeting: *smiles* Hi", "not valid YAML.*in quotes"),
    "bare macro": (b"name: Ivo\ngreeting: {{char}} waves", "line 2.*in quotes"),
    "bare colon": (b"name: Ivo\ngreeting: Ivo: Hi", "line 2.*in quotes"),
    "no data": (b'{"spec": "chara_card_v2"}', "no `data`"),
    "blank": (as_file(v2("")), "empty"),
    "bad book": (as_file(v2(character_book={"entries": ["a"]})), "Entry 1"),
    "aliases": (f"greeting: &x0 {'a' * 10_000}\n{ALIASES}".encode(), "too large"),
    "loop": (b"greeting: &a [*a]", "nested too deeply"),
    "cut charx": (charx({"card.json": as_file(v3())})[:-30], "not a whole CHARX"),
    "bzip2": (charx({"card.json": as_file(v3())}, zipfile.ZIP_BZIP2), "Deflate"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_its_cause(case):
    data, cause = REFUSED[case]
    with pytest.raises(LoadstoneError, match=cause):
        read_card(data, "a.charx" if data.startswith(b"PK") else "a")


@pytest.mark.parametrize("kind", ["tEXt", "zTXt", "iTXt", "iTXt, compressed"])
def test_every_kind_of_chunk_is_read_and_none_is_left_stale(kind):
    card = read_card(png_card(kind, CCv3=v3("New"), Chara=v2("Old"), Author="kept"), "a")
    assert card.name == "New"
    written = card_png(Card(card.data | {"name": "Newer"}, card.picture))
    texts = [(chunk.kind, chunk.keyword) for chunk in png.chunks(written) if chunk.keyword]
    assert texts == [(kind[:4].encode(), "Author"), (b"tEXt", "chara"), (b"tEXt", "ccv3")]
    assert {each["data"]["name"] for each in cards_in_png(written).values()} == {"Newer"}


def test_a_damaged_v3_chunk_falls_back_to_v2_and_says_so():
    card = read_card(png_card(ccv3="e30", chara=v2()), "a")
    assert (card.name, card.notes) == ("Ivo", ("Its V3 card is damaged, so its V2 card was read.",))


def test_a_newer_version_is_read_with_a_notice_and_stays_newer():
    card = read_card(as_file(v3() | {"spec_version": 3.5}), "a")
    assert "version 3.5" in card.notes[0]
    assert json.loads(card_json(card))["spec_version"] == "3.5"
    assert read_card(as_file(v3()), "a").notes == ()


@pytest.mark.parametrize("prefix", [b"", picture(kind="JPEG")], ids=["zip", "after a JPEG"])
def test_a_charx_gives_its_main_icon_and_its_assets_travel_on(prefix):
    listed = [
        asset("embeded://assets/other.png", "other") | {"x_mine": 1},
        asset("embeded://assets/main.png"),
        asset("embeded://../up.png", "up", "emotion"),
        asset("https://cards.invalid/a.png", "far", "background"),
    ]
    files = {"assets/other.png": picture("red"), "assets/main.png": picture("blue")}
    files |= {"card.json": as_file(v3(assets=listed)), "../up.png": picture()}
    card = read_card(prefix + charx(files), "a.charx")
    assert colour_of(card.picture) == (0, 0, 255)
    assert ["not in the file" in card.notes[0], "left out: ../up.png" in card.notes[1]] == [
        True
    ] * 2
    assert "not fetched" in card.notes[2]
    for again in (read_card(card_json(card), "a"), read_card(card_png(card), "a")):
        other, _, *untouched = again.data["assets"]
        assert base64.b64decode(other["uri"].partition(",")[2]) == picture("red")
        assert (other["x_mine"], untouched) == (1, listed[2:])
        assert colour_of(again.picture) == (0, 0, 255)


def test_an_asset_in_a_png_chunk_reaches_a_json_export():
    chunks = {
        "ccv3": v3(assets=[asset("__asset:0", "joy", "emotion")]),
        "chara-ext-asset_:0": "YWJj",
    }
    exported = json.loads(card_json(read_card(png_card(**chunks), "a")))
    assert exported["data"]["assets"][0]["uri"] == "data:image/png;base64,YWJj"


@pytest.mark.parametrize("ours", [None, 3, "a", [], {"preset": 3}, {"preset": ""}])
def test_odd_data_prefers_no_preset(ours):
    assert (
        Card({"extensions": ours}).preset
        is Card({"extensions": {"loadstone": ours}}).preset
        is None
    )


@pytest.mark.parametrize(
    "whole", [png_card("zTXt", chara=v2()), charx({"card.json": as_file(v3())})], ids=["png", "zip"]
)
def test_a_damaged_byte_gives_no_traceback(whole):
    for place, byte in itertools.product(range(len(whole)), [b"", b"\0", b"\xff"]):
        with suppress(LoadstoneError):
            card = read_card(whole[:place] + byte + whole[place + 1 :], "a")
            assert card is None or read_card(card_json(card), "a").data == card.data

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from modules.characters import editing, tokens
from modules.characters.assets import with_picture
from modules.characters.documents import V1_FIELDS, V2_TEXTS, card_document
from modules.characters.formats import card_json, card_png, read_card
from modules.characters.lorebooks import books_in_use
from tests.support.cards import SHARED, as_file, cards_in_png, gallery_in, picture, v2, v3

texts = st.text('aé \r\n\0,<"\\🦊\ud83d', max_size=6)
lists = st.lists(texts, max_size=2)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | texts
anything = scalars | st.lists(scalars, max_size=2) | st.dictionaries(texts, scalars, max_size=2)
unknown = st.dictionaries(st.sampled_from(["x_a", "x_é", ""]), anything, max_size=2)


def with_unknown(**fields):
    return st.builds(dict.__or__, unknown, st.fixed_dictionaries(fields))


entries = with_unknown(keys=lists, content=texts, enabled=st.booleans(), extensions=unknown)
cards = with_unknown(
    spec=st.just("chara_card_v3"),
    spec_version=st.just("3.0"),
    data=with_unknown(
        **dict.fromkeys((*V1_FIELDS[1:], *V2_TEXTS), texts),
        **dict.fromkeys(("tags", "alternate_greetings", "group_only_greetings"), lists),
        name=texts.map("Ivo".__add__),
        extensions=unknown,
        character_book=with_unknown(entries=st.lists(entries, max_size=2)),
        assets=st.lists(with_unknown(uri=st.just("ccdefault:")), max_size=1),
    ),
)


@settings(max_examples=50)
@given(cards)
def test_nothing_is_lost_by_the_store_or_an_export(tmp_path_factory, document):
    gallery = gallery_in(tmp_path_factory.mktemp("data"))
    first = gallery.import_file(as_file(document), "a.json").id
    as_png = gallery.export_character_png(first)
    old_label = {"spec": "chara_card_v2", "spec_version": "2.0"}
    assert cards_in_png(as_png) == {"ccv3": document, "chara": document | old_label}
    second = gallery.import_file(as_png, "a.png").id
    assert json.loads(gallery.export_character(second)) == document


@settings(max_examples=50)
@given(cards)
def test_an_edit_changes_nothing_else(document):
    card = read_card(as_file(document), "a")
    edited = editing.edited_card(card, editing.card_form(card) | {"scenario": "New"})
    assert card_document(edited) == document | {"data": document["data"] | {"scenario": "New"}}


ODD_ENTRY = "keys key uid content enabled position insertion_order extensions comment depth".split()
ODD_DATA = "description tags alternate_greetings extensions assets creation_date".split()


@pytest.mark.parser
@given(
    st.dictionaries(st.sampled_from(ODD_DATA), anything, max_size=3),
    st.dictionaries(st.sampled_from(ODD_ENTRY), anything, min_size=1, max_size=4),
)
def test_any_value_in_any_field_is_refused_or_can_be_used(data, entry):
    card = None
    with suppress(LoadstoneError):
        card = read_card(as_file(v2(character_book={"entries": [entry]}, **data)), "a")
    if card:
        assert read_card(card_json(card), "a") == card
        assert editing.edited_card(card, editing.card_form(card)) == card
        [used] = books_in_use([card.data["character_book"]])[0]["entries"]
        kinds = {"keys": list, "content": str, "enabled": bool, "extensions": dict}
        assert {name: type(used[name]) for name in kinds} == kinds
        assert isinstance(used["insertion_order"], int | float)


@pytest.mark.parametrize("path", sorted(SHARED.glob("cards/v*")), ids=lambda path: path.name)
def test_real_cards_survive_an_edit_and_both_exports(path):
    data = path.read_bytes()
    held = cards_in_png(data) if path.suffix == ".png" else {"chara": json.loads(data)}
    original = held.get("ccv3") or held["chara"]
    card = read_card(data, path.name)
    card = editing.edited_card(card, editing.card_form(card) | {"system_prompt": "Be brief."})
    wanted = {"group_only_greetings": []} | original["data"] | {"system_prompt": "Be brief."}
    for exported in (json.loads(card_json(card)), cards_in_png(card_png(card))["ccv3"]):
        assert exported == original | v3(**wanted)


def test_rows_are_added_and_removed_and_keep_their_unknown_fields():
    book = {"x": 1, "entries": [{"keys": [key], "content": key, "x": key} for key in "abc"]}
    document = v2(alternate_greetings=["A", "B\r\n"], character_book=book) | {"name": "Ivo"}
    card = read_card(as_file(document), "a")
    form = editing.without_row(
        editing.without_row(editing.card_form(card), "entry.0"), "greeting.0"
    )
    for group in ("entry", "entry", "greeting"):
        form = editing.with_new_row(form, group)
    del form["entry.2.enabled"]
    form |= {"name": "Ada", "entry.1.constant": "on", "entry.new1.keys": "d, /e{1,2}/"}
    edited = editing.edited_card(card, form | {"greeting.new0.text": "C", "preset": "Precise"})
    b, c, new = edited.data["character_book"]["entries"]
    assert [b, c] == [
        book["entries"][1] | {"constant": True},
        book["entries"][2] | {"enabled": False},
    ]
    assert (new["keys"], new["enabled"]) == (["d", "/e{1,2}/"], True)
    assert edited.data["alternate_greetings"] == ["B\r\n", "C"]
    assert (edited.outer, edited.preset) == ({"name": "Ada"}, "Precise")
    assert (
        editing.edited_card(edited, editing.card_form(edited) | {"preset": ""}).data["extensions"]
        == {}
    )


def test_a_new_picture_takes_the_place_of_the_main_icon():
    icon = {"type": "icon", "name": "main", "uri": "data:image/png;base64,YWJj", "ext": "png"}
    card = with_picture(read_card(as_file(v3(assets=[icon])), "a"), picture())
    assert card.data["assets"] == [icon | {"uri": "ccdefault:"}]


def test_permanent_tokens_are_told_from_the_rest():
    lore = [{"content": "cc", "constant": True}, {"content": "kkk"}, {"content": "x", "enabled": 0}]
    data = {"description": "{{Char}}", "first_mes": "g", "mes_example": "ee", "creator_notes": "n"}
    form = editing.card_form(read_card(as_file(v2(character_book=lore, **data)), "a"))
    counted = tokens.count(form, lambda texts: [len(text) for text in texts])
    assert counted == tokens.Tokens(permanent=len("Ivo\ncc"), greeting=1, examples=2, lore=3)

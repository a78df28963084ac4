import json
from datetime import datetime
from pathlib import Path

import pytest

from modules.chat.chats import Attachment
from modules.chat.exporting import as_json
from modules.chat.writer import ask_for
from tests.support.chat_samples import CHATGPT, TAVERN, TGW
from tests.support.chats import erase_chat
from tests.support.moving import (
    CHARACTER,
    GREETING,
    as_bytes,
    backup_of,
    branches,
    bring,
    chatgpt_chat,
    lines,
    node,
    only_chat,
    shown,
    tgw_chat,
    turns,
    zipped,
)

SAMPLES = Path(__file__).parents[3] / "shared/data/chats"


def test_text_generation_webui_of_today(services):
    outcome = bring(services, TGW, "20250305-14-00-00.json")
    chat = only_chat(services)
    assert chat.title == "1 < 2?"
    assert branches(services, chat) == [
        "Hello > 1 < 2? > No",
        "Hello > 1 < 2? > Maybe",
        "Hello > 1 < 2? > Yes > Sure? > Quite",
    ]
    greeting, question, answer, *_ = services.store.branch(chat.id)
    assert greeting.is_greeting
    assert question.created_at == chat.updated_at == datetime(2025, 3, 5, 14, 7).timestamp()
    assert question.attachments == (Attachment("a.txt", "one, two", 2, is_estimate=True),)
    assert (answer.reasoning, answer.details) == ("Easy.", {"model": "heron"})
    assert outcome.notes == [
        f"1 < 2?: {what} were left out." for what in ("Tool calls", "Pictures")
    ]


@pytest.mark.parametrize("keys", [("data", "data_visible"), ("internal", "visible"), ("data",)])
def test_text_generation_webui_of_2023(services, keys):
    bring(services, CHARACTER, "Ivo.yaml")
    rows = [[GREETING, "Hello"], ["Hi", "Ahoy"]], [["", "<b>"], ["<b>", "<b>"]]
    bring(services, dict(zip(keys, rows, strict=False)), "Ivo_persistent.json")
    chat = only_chat(services)
    assert (chat.title, chat.setup.character) == ("Ivo: Hi", "ivo")
    assert shown(services, chat) == ["Hello", "Hi", "Ahoy"]


@pytest.mark.parametrize(
    ("text", "reasoning", "content"),
    [
        ("hmm</think>Four", "hmm", "Four"),
        ("<think>cut short", "cut short", ""),
        (
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b",
            *"ab",
        ),
        ("Write <think> and </think>.", "", "Write <think> and </think>."),
        ("End with `</think>`.", "", "End with `</think>`."),
        ("Four<|end|>", "", "Four<|end|>"),
        ("a<|end|><|start|>assistant<|channel|>final<|message|>b", *"ab"),
    ],
)
def test_thinking_becomes_reasoning(services, text, reasoning, content):
    bring(services, turns("<think>mine</think>", text))
    question, answer = services.store.branch(only_chat(services).id)
    assert (answer.reasoning, answer.content) == (reasoning, content)
    assert question.content == "<think>mine</think>"


@pytest.mark.parametrize("start", [0, 1])
def test_sillytavern_with_its_header_or_without(services, start):
    files = [("Ivo - 2024-9-28@15h05m09s.jsonl", lines(*TAVERN[start:])), ("x.yaml", CHARACTER)]
    services.importer.import_files([(name, as_bytes(text)) for name, text in files])
    chat = only_chat(services)
    assert (chat.title, chat.setup.character) == ("Ivo: Cross?", "ivo")
    common = "Ahoy > Cross? > A tip"
    assert branches(services, chat) == ["Hail", f"{common} > Aye, edited", f"{common} > Nay"]
    _, question, _, answer = branch = services.store.branch(chat.id)
    assert question.created_at == datetime(2024, 9, 28, 15, 5).timestamp()
    assert answer.created_at == datetime(2024, 9, 28, 15, 6, 9).timestamp()
    assert (answer.reasoning, answer.details) == ("Calm water", {"model": "heron"})
    read = [each.content for each in ask_for(chat, branch).messages]
    assert read == ["Ahoy", "Cross?", "Aye, edited"]


@pytest.mark.parametrize(
    ("key", "texts"), [("original_avatar", ["Ivo: Hi", "Wren: Hi"]), ("title", ["Hi", "Hi"])]
)
def test_speakers_are_named_in_a_group_but_not_after_a_rename(services, key, texts):
    messages = [{"name": name, key: f"{name}.png", "mes": "Hi"} for name in ("Ivo", "Wren")]
    bring(services, lines(*messages), "1.jsonl")
    assert shown(services, only_chat(services)) == texts


@pytest.mark.parametrize("is_zipped", [False, True])
def test_chatgpt(services, is_zipped):
    export = {"x/conversations-000.json": [CHATGPT], "user.json": {}, "a.png": b"\0"}
    outcome = bring(services, zipped(export) if is_zipped else [CHATGPT], "export")
    chat = only_chat(services)
    assert branches(services, chat) == ["Q > A", "Q > B", "Q2"]
    question, answer = services.store.branch(chat.id)
    assert (chat.title, chat.setup.system, question.created_at) == ("Birds", None, 1700000000.5)
    assert (answer.content, answer.reasoning, answer.details) == ("A", "Look it up", {"model": "m"})
    assert outcome.notes == [f"Birds: {what} were left out." for what in ("Pictures", "Tool calls")]
    assert outcome.skipped == []


def test_chatgpt_with_a_cycle_and_an_orphan(services):
    nodes = {"a": node("b", "user", "A"), "b": node("a", "assistant", "B")}
    bring(services, chatgpt_chat("Knot", "nowhere", **nodes, c=node("gone", "user", "C")))
    assert branches(services, only_chat(services)) == ["C", "A > B"]


def test_a_tree_deeper_than_recursion_goes_and_listed_backwards(services):
    nodes = {f"n{n}": node(f"n{n - 1}", "user", str(n)) for n in reversed(range(10_000))}
    bring(services, [chatgpt_chat("Long", "n9999", **nodes)])
    assert shown(services, only_chat(services)) == [str(n) for n in range(10_000)]


SYSTEM = [{"role": "system", "content": "Be brief"}]
ONE, TWO = SYSTEM + turns("Hi", "Ho"), SYSTEM + turns("Hi", "Hey")
PARTS = [{"role": m["role"], "content": [{"type": "text", "text": m["content"]}]} for m in ONE]
SHAREGPT = [
    {"from": who, "value": text}
    for who, text in (("system", "Be brief"), ("human", "Hi"), ("observation", "7"), ("gpt", "Ho"))
]


@pytest.mark.parametrize(
    ("content", "count"),
    [
        *((each, 1) for each in (ONE, PARTS, SHAREGPT, lines(*ONE), {"messages": ONE})),
        ({"id": 1, "conversations": SHAREGPT}, 1),
        (json.dumps(ONE, indent=2).replace("\n", "\r\n").encode("utf-16"), 1),
        (b"\xef\xbb\xbf" + json.dumps(ONE, indent=2).encode(), 1),
        ([ONE, TWO], 2),
        (lines(ONE, TWO), 2),
        (lines({"messages": ONE}, "", {"messages": TWO}), 2),
        ({"conversations": [{"messages": ONE}, {"messages": TWO}]}, 2),
    ],
    ids=lambda value: str(value)[:20],
)
def test_plain_lists_one_or_many(services, content, count):
    outcome = bring(services, content)
    assert (len(outcome.imported), outcome.skipped) == (count, [])
    chat = services.store.chat(outcome.imported[0].id)
    assert (chat.setup.system, shown(services, chat)) == ("Be brief", ["Hi", "Ho"])
    assert (len(bring(services, content).already_here), len(services.store.chats())) == (count,) * 2


def test_text_is_made_well_formed_and_can_be_found(services):
    bring(services, {"title": "a\ud83d\n\0b", "messages": turns("x\ud83d\0y heron", 42)})
    chat = only_chat(services)
    assert (chat.title, shown(services, chat)) == ("a\ufffd b", ["x\ufffdy heron", "42"])
    assert [found.chat for found in services.archive.search("heron", 5)] == [chat]


@pytest.mark.parametrize(
    ("content", "count", "cause"),
    [
        ("null", 0, "not a chat"),
        ("", 0, "empty"),
        ('// Mine\n{"internal":[["Hi","Ho"]]}', 0, "begins with a comment"),
        ('{"internal": [["Hi", "H', 0, "not valid JSON"),
        ({"internal": [], "visible": []}, 0, "no messages"),
        ({"data_visible": [["a", "b"]]}, 0, "no `internal`"),
        ({"internal": ["Hi"]}, 0, "Row 1"),
        ([{"role": "oracle", "content": "x"}], 0, "'oracle'"),
        ([None, CHATGPT], 1, "Conversation 1: It is not a chat"),
        ([CHATGPT | {"mapping": 3, "title": "Odd"}, CHATGPT], 1, "Conversation 1 ('Odd')"),
        (json.dumps([ONE, TWO])[:-30], 1, "not valid JSON"),
        (json.dumps([ONE, TWO])[:-1], 2, "cut short"),
        (lines({"messages": ONE}, '{"messages": [{"ro', {"messages": TWO}), 2, "Line 2"),
        (lines(*TAVERN[:2], '{"mes": "x', TAVERN[2]), 1, "Line 3"),
        ('{"messages": ' + "[" * 100_000, 0, "nested too deeply"),
        (zipped({"conversations.json": [CHATGPT]})[:-30], 0, "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_bad_is_named_and_stops_nothing(services, content, count, cause):
    files = [("bad.json", as_bytes(content)), ("good.json", as_bytes(turns("Fine")))]
    outcome = services.importer.import_files(files)
    [skipped] = outcome.skipped
    assert (skipped.path, len(services.store.chats())) == ("bad.json", count + 1)
    assert cause in skipped.reason


def test_a_value_of_any_type_in_any_place_is_never_a_crash(services):
    def places(value):
        if not isinstance(value, dict | list):
            return []
        keys = value if isinstance(value, dict) else range(len(value))
        return [each for key in keys for each in [(value, key), *places(value[key])]]

    bring(services, TGW)
    own = json.loads(as_json(services.store.whole(only_chat(services))))
    odd = [None, 1e300, 10**30, "\ud83d", [[1]], {"a": 1}]
    for document in (TGW, TAVERN, CHATGPT, PARTS, own):
        for holder, key in places(document := json.loads(json.dumps(document))):
            original = holder[key]
            for holder[key] in odd:
                outcome = bring(
                    services, document | {"id": None} if "format" in document else document
                )
                assert outcome.succeeded or outcome.skipped
            holder[key] = original


def test_a_chat_that_has_grown_gains_its_new_messages(services):
    bring(services, tgw_chat(["a", "b"]))
    services.archive.rename(only_chat(services).id, "Mine")
    outcome = bring(services, tgw_chat(["a", "b"], ["c", "d"]))
    assert "gained the messages" in outcome.notes[0]
    assert (only_chat(services).title, shown(services, only_chat(services))) == ("Mine", [*"abcd"])
    assert bring(services, tgw_chat(["a", "b"])).summary.endswith("Already here: 1 chat.")
    assert branches(services, only_chat(services)) == ["a > b > c > d"]


def test_a_chat_that_went_on_in_both_places_keeps_both_and_shows_the_one_from_here(services):
    bring(services, tgw_chat(["a", "b"]))
    chat = only_chat(services)
    services.store.append(chat.id, chat.leaf_id, "user", "here")
    bring(services, tgw_chat(["a", "b"], ["there", ""]))
    assert branches(services, chat) == ["a > b > here", "a > b > there"]
    assert shown(services, chat) == ["a", "b", "here"]


def test_an_unchanged_file_undoes_nothing_even_under_another_name(services):
    bring(services, tgw_chat(["a", "b"]))
    chat = only_chat(services)
    services.conversations.remove(chat.id, chat.leaf_id, chat.leaf_id)
    for name in ("chat.json", "Renamed.json"):
        assert bring(services, tgw_chat(["a", "b"]), name).already_here
    assert shown(services, only_chat(services)) == ["a"]


@pytest.mark.parametrize(
    "other", [turns("Hi", "Hey"), turns("Hi", "Ho", "Oslo?"), SYSTEM + turns("Hi", "Ho", "Rome?")]
)
def test_another_chat_in_a_file_of_the_same_name_is_another_chat(services, other):
    first = turns("Hi", "Ho", "Rome?")
    ids = [bring(services, each).imported[0].id for each in (first, other)]
    assert ids[0] != ids[1]
    assert [bring(services, each).already_here[0].id for each in (first, other)] == ids
    assert bring(services, other + turns("More")).imported[0].id == ids[1]

    backup = backup_of(services)
    for id_ in ids:
        erase_chat(services.store, id_)
    assert {each.id for each in bring(services, backup).imported} == set(ids)


def test_an_older_copy_does_not_join_two_chats_that_open_alike(services):
    for ending in (["Rome?"], [], ["Oslo?"]):
        bring(services, turns("Hi", "Ho", *ending))
    assert len(services.store.chats()) == 2


def test_a_chat_named_by_its_time_is_known_after_an_edit(services):
    for answer in "de":
        bring(services, tgw_chat(["a", "b"], ["c", answer]), "20250305-14-00-00.json")
    assert branches(services, only_chat(services)) == ["a > b > c > d", "a > b > c > e"]


def test_the_same_words_with_another_character_are_another_chat(services):
    for name in ("Ivo", "Oda"):
        bring(services, CHARACTER.replace("Ivo", name), f"{name}.yaml")
        bring(services, tgw_chat([GREETING, "Hello"]), f"{name}_persistent.json")
    assert {chat.setup.character for chat in services.store.chats()} == {"ivo", "oda"}


@pytest.mark.parametrize("name", ["Budget 2024-25", "A persistent cough", "12"])
def test_a_name_that_the_user_gave_is_the_title_and_no_time(services, name):
    bring(services, tgw_chat(["a", "b"]), f"{name}.json")
    assert only_chat(services).title == ("a" if name.isdigit() else name)
    assert datetime.fromtimestamp(only_chat(services).updated_at).year > 2024


def test_an_edited_title_of_our_own_is_one_line(services):
    bring(services, {"format": "loadstone-chat", "title": " a\n\0b", "messages": []})
    assert only_chat(services).title == "a b"


def test_a_missing_swipe_displaces_no_other(services):
    bring(services, lines({"mes": "B", "swipes": [None, "B", "C"], "swipe_id": 1}), "1.jsonl")
    assert branches(services, only_chat(services)) == ["B", "C"]


@pytest.mark.parametrize(
    "held",
    [
        {"content": {"content_type": "user_editable_context", "user_instructions": "Be brief"}},
        {"metadata": {"user_context_message_data": {"about_model_message": "Be brief"}}},
    ],
)
def test_chatgpts_custom_instructions_are_the_system_prompt_and_no_branch(services, held):
    nodes = {"i": node(None, "system", **held), "q": node("i", "user", "Q")}
    nodes |= {"again": node("q", "system", **held), "a": node("again", "assistant", "A")}
    bring(services, chatgpt_chat("Birds", "a", **nodes))
    chat = only_chat(services)
    assert (chat.setup.system, branches(services, chat)) == ("Be brief", ["Q > A"])


def test_a_deleted_chat_can_be_imported_again(services):
    services.archive.delete(bring(services, [CHATGPT]).imported[0].id)
    assert bring(services, [CHATGPT]).imported[0].id == only_chat(services).id


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs ../shared/data")
def test_the_real_samples(services):
    outcome = services.importer.import_paths([SAMPLES])
    assert (outcome.summary, outcome.skipped) == ("Imported 19 chats.", [])
    [chat] = services.store.chats_where("title = ?", "Branching Test")
    assert len(branches(services, chat)) == 2
    assert shown(services, chat)[-1].startswith("MQTT is")

import itertools
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.protocol import Message
from modules.services import Services
from tests.support.casts import book, chat, count_words, entry, hooks_for, request_for


@pytest.fixture(scope="module")
def extensions(tmp_path_factory):
    return Services(tmp_path_factory.mktemp("data")).extensions


@pytest.fixture(scope="module")
def fired(extensions):
    """The marks, such as #a, of the entries that reach the prompt."""

    def fired(said, *entries, books=None, card=None, **options):
        messages = chat(said) if isinstance(said, str) else chat(*said)
        books = books or [book(*entries)]
        request = request_for(extensions, messages, card=card or {}, books=books, **options)
        return "".join(re.findall(r"#(\w+)", " ".join(each.content for each in request.messages)))

    return fired


@pytest.mark.parametrize(
    ("key", "said", "matches"),
    [
        ("owl", "An OWL!", True),
        ("owl", "a bowl of owls, owl_", False),
        ("owl", "a bowl, an owl", True),
        ("old owl", "bold owls", True),
        ("c++", "I like C++.", True),
        ("caf", "un café", False),
        ("cafe\u0301", "un café", True),
        ("café", "un cafe\u0301", True),
        ("кот", "который", False),
        ("кот", "Кот спит", True),
        ("東京", "明日は東京タワーへ", True),
        ("owl", "那只owl很大", True),
        ("서울", "서울에서", True),
        ("แมว", "ฉันรักแมวมาก", True),
        ("o.l", "owl", False),
        ("/o.l/", "bowls", True),
        ("/OWL/", "owl", False),
        ("/OWL/gi", "owl", True),
        (r"/a\/b{1,2}(?<x>c)/", "a/bbc", True),
        ("/a/b/", "see /a/b/", True),
        ("/(/", "owl", False),
        (r"/\x01{{user}}:[^\x01]*owl/", "an owl", True),
        ("{{char}}", "Is Ivo in?", True),
        ("{{noop}}", "anything", False),
        ("Ada", "the speaker's name counts", True),
    ],
)
def test_keys(fired, key, said, matches):
    assert fired(said, entry("#a", key)) == "a" * matches


def test_an_entry_overrules_the_settings_for_case_and_whole_words(fired, tmp_path):
    entries = (
        entry("#a", "Owl", {"case_sensitive": True}),
        entry("#b", "Owl", case_sensitive=True),
        entry("#c", "Owl", {"case_sensitive": False}),
        entry("#d", "ow", {"match_whole_words": False}),
        entry("#e", "ow", {"match_whole_words": None}),
    )
    assert fired("owl", *entries) == "cd"
    extensions = Services(tmp_path).extensions
    extensions.configure("character_cards", {"case_sensitive": True, "whole_words": False})
    lore = book(*entries, entry("#f", "Owl"))
    assert (
        "#c\n\n#d\n\n#e\n["
        in request_for(extensions, chat("owl"), books=[lore]).messages[0].content
    )


def test_scan_depth(fired):
    said = ("owl", "b", Message("system", "owl"), "c")
    assert fired(said, entry("#a", "owl"), entry("#b", "owl", {"scan_depth": 3})) == "b"
    entries = entry("#a", "owl"), entry("#b", "c", {"scan_depth": 0})
    assert fired(said, books=[book(*entries, scan_depth=3)]) == "a"


@pytest.mark.parametrize(
    ("said", "expected"), [("owl", "12n"), ("owl x", "01n"), ("owl x y", "03n"), ("x y", "")]
)
def test_the_four_logics_of_secondary_keys(fired, said, expected):
    entries = [
        entry(f"#{n}", "owl", {"selectiveLogic": n}, selective=True, secondary_keys=["x", "y"])
        for n in range(4)
    ]
    assert fired(said, *entries, entry("#n", "owl", secondary_keys=["z"])) == expected


def test_constant_disabled_and_order(fired):
    entries = (
        entry("#a", "owl", insertion_order="20"),
        entry("#b", ["owl", "an"], insertion_order=3),
        entry("#c", "owl", enabled=False, constant=True),
        entry("#d", constant=True, selective=True, secondary_keys=["z"]),
        entry("#e"),
    )
    assert fired("an owl", *entries) == "dba"


def test_recursion_and_its_switches(fired):
    def chain(first=None, second=None, **fields):
        entries = entry("#a nest", "owl", first), entry("#b egg", "nest", second)
        return fired("owl", books=[book(*entries, entry("#c owl", "egg"), **fields)])

    assert chain() == "abc"
    assert chain(recursive_scanning=False) == "a"
    assert chain(first={"prevent_recursion": True}) == "a"
    assert chain(second={"exclude_recursion": True}) == "a"
    assert chain(first={"exclude_recursion": True}) == "abc"
    delayed = entry("#d", "owl", {"delay_until_recursion": True})
    assert fired("owl", delayed) == ""
    assert fired("owl", delayed, entry("#a", "owl")) == "da"
    hidden = entry("#a {{hidden_key:nest}}{{// egg}}", "owl")
    assert fired("owl", hidden, entry("#b", "nest"), entry("#c", "egg")) == "ab"


def test_a_later_level_of_recursion_waits_for_the_one_before(fired):
    late = entry("#l", "owl", {"delay_until_recursion": 2, "group": "g", "group_override": True})
    early = entry("#e", "owl", {"delay_until_recursion": 1, "group": "g"})
    last = entry("#z", "owl", {"delay_until_recursion": 2})
    assert fired("owl", entry("#a", "owl"), late, early, last) == "aez"


def test_probability_and_group_weights_follow_the_seed(fired):
    entries = (
        entry("#a", "owl", {"probability": 25}),
        entry("#b", "owl", {"probability": 0, "useProbability": False}),
        entry("#c", "owl", {"probability": 0}),
        entry("#x", "owl", {"group": "g", "group_weight": 90}),
        entry("#y", "owl", {"group": "h, g", "group_weight": 10}),
    )
    draws = [fired("owl", *entries, seed=seed) for seed in range(200)]
    assert draws[:20] == [fired("owl", *entries, seed=seed) for seed in range(20)]
    assert set(draws) == {"abx", "aby", "bx", "by"}
    assert 30 < "".join(draws).count("a") < 70
    assert 8 < "".join(draws).count("y") < 35


def test_a_group_goes_to_the_override_or_the_best_score(fired):
    def rival(mark, keys="owl", order=100, **more):
        return entry(f"#{mark}", keys, {"group": "g", **more}, insertion_order=order)

    overrides = rival("a", group_override=True), rival("b", order=101, group_override=True)
    scored = rival("a", use_group_scoring=True), rival("b", ["owl", "an"], use_group_scoring=True)
    for seed in range(10):
        assert fired("an owl", *overrides, rival("c", order=200), seed=seed) == "b"
        assert fired("an owl", *scored, seed=seed) == "b"


def over_time(fired, lore, said):
    """A letter for each turn: o is "owl". The result has a dot where the entry did not fire."""
    texts = [text for letter in said for text in ("owl" if letter == "o" else "hm", "Yes.")]
    turns = range(len(said))
    return "".join(fired(texts[: 2 * turn + 1], lore, seed=turn) or "." for turn in turns)


@pytest.mark.parametrize(
    ("marks", "more", "said", "expected"),
    [
        ("", {"sticky": 5}, "o----o-", "aaa..aa"),
        ("", {"sticky": 4}, "oo--", "aa.."),
        ("", {"cooldown": 3}, "ooooo", "a.a.a"),
        ("", {"sticky": 3, "cooldown": 1}, "o-oooo", "aa.aa."),
        ("", {"delay": 4}, "oooo", "..aa"),
        ("@@keep_activate_after_match", {}, "-o---", ".aaaa"),
        ("@@dont_activate_after_match", {}, "-oo-o", ".a..."),
        ("@@activate_only_after 2", {}, "oooo", "..aa"),
        ("@@activate_only_every 2", {}, "oooo", "a.a."),
        ("@@scan_depth 3", {}, "o--", "aa."),
    ],
)
def test_effects_that_depend_on_the_turn(fired, marks, more, said, expected):
    assert over_time(fired, entry(f"{marks}\n#a", "owl", more), said) == expected


@given(st.text("o-", max_size=10), st.integers(0, 6), st.integers(0, 6))
def test_timed_effects_equal_those_of_timers_that_are_kept(fired, said, sticky, cooldown):
    expected, sticks_until, cools_until = "", None, 0
    for now, letter in zip(range(1, 99, 2), said, strict=False):
        if sticks_until is not None and now >= sticks_until:
            sticks_until, cools_until = None, now + cooldown
        if starts := sticks_until is None and now >= cools_until and letter == "o":
            sticks_until, cools_until = now + sticky if sticky else None, now + cooldown
        expected += "a" if starts or sticks_until else "."
    lore = entry("#a", "owl", {"sticky": sticky, "cooldown": cooldown})
    assert over_time(fired, lore, said) == expected


def test_a_sticky_entry_sticks_only_where_its_chance_came_up(fired):
    seen = over_time(fired, entry("#a", "owl", {"sticky": 4, "probability": 50}), "o-" * 15)
    assert set(re.findall("..", seen)) == {"aa", ".."}


@pytest.mark.parametrize(
    ("marks", "said", "matches"),
    [
        ("@@activate", "hm", True),
        ("@@dont_activate", "owl", False),
        ("@@dont_activate\r\n@@activate", "hm", True),
        ("@@additional_keys x, y", "owl", False),
        ("@@additional_keys x, y", "owl y", True),
        ("@@exclude_keys x,y", "owl y", False),
        ("@@unknown 1\n@@@other\n@@@dont_activate", "owl", False),
        ("@@role user\n@@@dont_activate", "owl", True),
        ("@@depth deep\n@@@dont_activate", "owl", False),
        ("@@is_greeting 1", ("Hello Ada", "owl"), False),
        ("@@is_greeting 1", ("Ahoy Ada", "owl"), True),
    ],
)
def test_decorators_decide(fired, marks, said, matches):
    card = {"first_mes": "Hello {{user}}", "alternate_greetings": ["Ahoy {{user}}"]}
    assert fired(said, entry(f"{marks}\n#a", "owl"), card=card) == "a" * matches


def test_decorators_place_an_entry_and_leave_its_text(extensions):
    lore = book(
        entry("@@depth 0\n@@role user\n@@ignore_on_max_context\n@@unknown\n\nLast", "owl"),
        entry("@@position after_desc\n@@depth 0\nAfter", "owl"),
        entry("@@position before_desc\nBefore a@@b", "owl"),
    )
    card = {"system_prompt": "S", "description": "D"}
    *opening, last = request_for(extensions, chat("owl"), card=card, books=[lore]).messages
    assert [each.content for each in opening] == ["S", "Before a@@b", "D", "After", "owl"]
    assert last == Message("user", "Last", optional=True)


def ten_words(mark, key="owl", **fields):
    return entry(f"#{mark}" + " word" * 9, key, **fields)


def test_the_budget_drops_the_lowest_priority_first(fired):
    low, high = ten_words("l", insertion_order=1), ten_words("h", insertion_order=9)
    assert fired("owl", low, high, context=80) == "lh"
    assert fired("owl", low, high, context=79) == "h"
    assert fired("owl", low | {"priority": 10}, high, context=79) == "l"
    assert fired("owl", low | {"constant": True}, high, context=79) == "l"
    assert fired(("cat", "owl"), ten_words("c", "cat"), ten_words("o"), context=79) == "o"
    assert fired("owl", books=[book(low, high, token_budget=15), book(ten_words("o"))]) == "ho"


def test_tokens_are_counted_only_when_needed_and_not_for_all_of_a_huge_book(fired):
    batches = []

    def count_tokens(texts):
        batches.append(len(texts))
        return count_words(texts)

    entries = [ten_words(f"{n}_", [f"key{n}", "all"]) for n in range(5000)]
    assert fired("key7 key4999", *entries, count_tokens=count_tokens) == "7_4999_"
    assert batches == []
    assert fired("all", *entries, count_tokens=count_tokens).count("_") == 100
    assert len(batches) == 1
    assert batches[0] < 200


def test_thousands_of_timed_entries_look_back_only_so_far(fired):
    kept = entry("@@keep_activate_after_match\n#a", "owl")
    others = [entry("#b", "cat", {"sticky": 2})] * 2000
    said = ["owl", *["hm"] * 400]
    assert (fired(said, kept), fired(said, kept, *others)) == ("a", "")
    assert fired(said[:41], kept, *others) == "a"


def test_a_long_chain_of_entries_ends(fired):
    entries = [entry(f"#a key{n + 1}", f"key{n}") for n in range(1000)]
    assert fired("key0", *entries, context=10**6) == "a" * 16


@pytest.mark.parametrize(
    "pattern", ["/(a|aa)+$/", "/(((a{999}){999}){999})/", "/" + "(" * 40 + "b" + ")+" * 40 + "/"]
)
def test_a_pattern_that_would_never_end_does_not_match(fired, pattern):
    assert fired("a" * 90 + "!", entry("#a", pattern), entry("#b", "/a!/")) == "b"


def test_a_flag_that_is_slow_to_compile_makes_no_pattern(fired):
    assert fired("owl", entry("#a", "/(?fi)owl/"), entry("#b", "/(?i)OWL/")) == "b"


@pytest.mark.long
def test_many_slow_patterns_share_one_time_limit(fired):
    slow = [entry("#a", f"/(a|aa)+$|x{n}/") for n in range(5000)]
    assert fired("a" * 90 + "! owl", *slow, entry("#b", "owl"), entry("#c", "/owl/")) == "b"


@pytest.mark.parametrize(
    ("said", "entries"),
    [
        (["a" * 10**6], [entry("#a", [f"aaab{n}a" for n in range(10**5)])]),
        (["a" * 10**6], [entry("#a", "a" * 10**4)]),
        (["hm " * 200] * 2000, [entry("#a", [], {"cooldown": 9999, "scan_depth": 999})] * 100),
    ],
    ids=["many keys", "a key that is everywhere", "deep scans of every earlier reply"],
)
def test_lore_that_would_take_minutes_is_stopped_and_named(extensions, monkeypatch, said, entries):
    seconds = itertools.count(step=0.1)
    monkeypatch.setattr(time, "thread_time", seconds.__next__)
    hooks = hooks_for(extensions, card={}, books=[book(*entries)])
    hooks.request(chat(*said))
    assert "Choosing the lore took more than 10 seconds" in hooks.warnings[0]

import re
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.protocol import Message
from loaders.runtime.prompt import PromptFormat
from modules.characters.card import Persona
from modules.chat.turns import TurnHooks
from modules.extensions.hooks import Turn
from modules.services import Services
from tests.runtime.test_templates import FACTS, engine_for
from tests.support.casts import book, chat, entry, hooks_for, request_for
from tests.support.scripted import Bench, ScriptedEngine

CARD = {
    "system_prompt": "T01",
    "description": "T03",
    "personality": "T04",
    "scenario": "T05",
    "mes_example": "<START>\n{{user}}: T09\n<start>\r\n{{char}}: T10",
    "post_history_instructions": "T21",
    "extensions": {"depth_prompt": {"prompt": "T15", "depth": "3", "role": "system"}},
    "creator_notes": "T99",
    "tags": ["T99"],
    "creator": "T99",
    "character_version": "T99",
}
LORE = book(
    entry("T02", constant=True, position="before_char"),
    entry("T06", constant=True, position="after_char"),
    entry("T08", constant=True, more={"position": 5}),
    entry("T11", constant=True, more={"position": 6}),
    entry("T14", "T20", {"position": 2}),
    entry("T16", "T20", {"position": 3}),
    entry("T19", "T20", position="before_char"),
)
TURNS = chat("T12", "T13", "T17", "T18", "T20")
TURNS[:2] = Message("assistant", "T12"), Message("assistant", "T13")
EVERYTHING = [f"T{number:02}" for number in range(1, 22)]


@pytest.fixture(scope="module")
def extensions(tmp_path_factory):
    return Services(tmp_path_factory.mktemp("data")).extensions


@pytest.fixture
def expand(extensions):
    def expand(text, card=None, messages=("Hi",), **options):
        card = {"post_history_instructions": f"|{text}|", **(card or {})}
        request = request_for(extensions, chat(*messages), card=card, **options)
        return request.messages[-1].content[1:-1]

    return expand


def texts(request):
    return [message.content for message in request.messages]


@pytest.mark.parametrize("template", [*FACTS, None])
def test_a_whole_card_reaches_the_prompt_in_order_on_every_template(extensions, template):
    request = request_for(extensions, TURNS, card=CARD, books=[LORE], bio="T07")
    engine = ScriptedEngine(**engine_for(template) if template else {"template": None})
    prompt = PromptFormat(engine, speakers=request.speakers).build(request.messages)
    assert re.findall(r"T\d\d", prompt.text) == EVERYTHING


@pytest.mark.parametrize("template", FACTS)
def test_lore_in_any_role_at_any_depth_is_kept_by_every_template(extensions, template):
    form = PromptFormat(ScriptedEngine(**engine_for(template)))
    for role in range(3):
        for depth in range(4):
            lore = book(
                entry("T4", constant=True, more={"position": 4, "depth": depth, "role": role})
            )
            request = request_for(
                extensions, chat("T2", "T3"), card={"description": "T1"}, books=[lore]
            )
            expected = ["T1", "T2", "T3"]
            expected.insert(max(1, 3 - depth), "T4")
            assert re.findall(r"T\d", form.build(request.messages).text) == expected
            assert Message(("system", "user", "assistant")[role], "T4") in request.messages


def test_late_system_text_that_a_template_would_drop_joins_the_users_turn(extensions):
    request = request_for(
        extensions, chat("Ahoy.", "Hi"), card={"post_history_instructions": "Go."}
    )
    prompt = PromptFormat(ScriptedEngine(**engine_for("forgetful"))).build(request.messages)
    assert prompt.text.endswith("<|user|>Hi\n\nGo.<|stop|><|assistant|>")


def test_a_base_model_gets_a_named_transcript_and_stops_before_the_user(extensions):
    request = request_for(extensions, chat("Ahoy.", "Hi"), card={"nickname": "Cap"})
    engine = ScriptedEngine([" Yes.", "\nAda:", " No."], template=None)
    reply = Bench(engine).ask(request.messages, speakers=request.speakers)
    assert reply.text == "Yes."
    assert b"character.\nCap: Ahoy.\nAda: Hi\nCap:" in bytes(t for t in engine.caches[0] if t < 256)


def test_examples_are_fenced_off_and_give_way_before_any_turn(extensions):
    card = {"description": "A sailor.", "mes_example": "<START>\n{{user}}: " + "word " * 60}
    request = request_for(extensions, chat("Ahoy.", "Hi"), card=card)
    (example,) = [message for message in request.messages if message.optional]
    assert example.role == "system"
    assert re.fullmatch(r"\[.*not part of this chat.\]\nAda: [word ]+\n\[End.*", example.content)
    for context, is_kept in ((1000, True), (400, False)):
        engine = ScriptedEngine([], context=context)
        Bench(engine).ask(request.messages, trim=True)
        seen = bytes(token for token in engine.caches[0] if token < 256).decode()
        assert ("word" in seen, "A sailor." in seen, "Ahoy." in seen) == (is_kept, True, True)


def test_the_chat_so_far_stays_cached_as_lore_and_seeds_change(extensions):
    card = {"description": "{{roll:d1000000}} {{random:a,b,c,d,e}} " * 5}
    lore = book(entry("Owls hoot.", "owl"), entry("Cats purr.", "cat"))
    bench, messages = Bench(ScriptedEngine()), []
    for seed, word in enumerate(("owl", "cat", "dog", "owl")):
        messages += [Message("assistant", f"Go on {seed}."), Message("user", word)]
        request = request_for(extensions, messages, card=card, books=[lore], seed=seed)
        done = bench.ask(request.messages, max_tokens=1).end
        tokens = PromptFormat(bench.engine).build(request.messages).tokens
        cached = b"".join(map(bench.engine.token_bytes, tokens[: done.cached_tokens])).decode()
        assert cached.count("Go on") == seed


def test_lore_can_stay_where_its_book_puts_it(tmp_path):
    extensions = Services(tmp_path).extensions
    extensions.configure("character_cards", {"lore_near_end": False, "system_prompt": ""})
    lore = book(entry("After", "owl"), entry("Before", "owl", position="before_char"))
    request = request_for(extensions, chat("Ahoy.", "owl"), card={"description": "D"}, books=[lore])
    assert texts(request) == ["Before", "D", "After", "Ahoy.", "owl"]


USUAL = "You are Ivo, talking with Ada. Write only Ivo's next reply, in character."


@pytest.mark.parametrize(
    ("own", "sent", "expected"),
    [
        ("", None, [USUAL]),
        ("Mine.", None, ["Mine."]),
        ("{{Original}} Mine.", None, [f"{USUAL} Mine."]),
        ("", "Sent {{user}}.", ["Sent {{user}}."]),
        ("Mine.", "Sent.", ["Sent.", "Mine."]),
        ("Mine. {{original}}", "Sent {{user}}.", ["Mine. Sent {{user}}."]),
    ],
)
def test_the_system_prompt(extensions, own, sent, expected):
    messages = chat(*[Message("system", sent)] * bool(sent), "Hi")
    request = request_for(extensions, messages, card={"system_prompt": own}, source="api")
    assert texts(request) == [*expected, "Hi"]


def test_the_users_post_history_instructions_are_the_original(tmp_path):
    extensions = Services(tmp_path).extensions
    extensions.configure("character_cards", {"post_history_instructions": "Be {{char}}."})
    for own, expected in (("", "Be Ivo."), ("No.", "No."), ("{{original}} Now.", "Be Ivo. Now.")):
        request = request_for(extensions, chat("Hi"), card={"post_history_instructions": own})
        assert request.messages[-1] == Message("system", expected)
    assert texts(request_for(extensions, chat("Hi"))) == ["Hi"]


def test_with_no_character_only_a_chat_gets_the_persona_and_lore(extensions):
    messages = chat(Message("system", "{{original}}"), "{{user}} <BOT> owl")
    assert request_for(extensions, messages).messages == tuple(messages)
    defaults = {"bio": "A pilot.", "books": [book(entry("Owls hoot.", "owl"))]}
    for source in ("api", "run"):
        request = request_for(extensions, messages, source=source, **defaults)
        assert request.messages == tuple(messages)
    added = "".join(texts(request_for(extensions, messages, **defaults)))
    assert "About Ada: A pilot." in added
    assert "Owls hoot." in added


@pytest.mark.parametrize("source", ["run", "api"])
def test_a_persona_that_was_asked_for_needs_no_character(tmp_path, source):
    services = Services(tmp_path)
    gallery = services.gallery
    gallery.users.set_default(gallery.users.save("", Persona("Ada", "A pilot.")))
    gallery.users.save("", Persona("Bo"))

    def added(persona):
        hooks = TurnHooks(services.extensions, Turn(source, gallery.cast(None, persona)))
        return texts(hooks.request(chat("Hi")))[:-1]

    assert added("ada") == ["The user's name is Ada.", "About Ada: A pilot."]
    assert added("Bo") == ["The user's name is Bo."]
    assert added(None) == added("User") == []


def test_every_greeting_is_offered_with_its_macros_expanded(extensions):
    card = {"first_mes": "Hi {{user}}", "alternate_greetings": ["I'm <bot>", "", None]}
    assert hooks_for(extensions, card=card).greetings() == ["Hi Ada", "I'm Ivo"]
    assert hooks_for(extensions).greetings() == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{char}} {{CHAR}} <bot> <Char> {{ user }} <USER>", "Ivo Ivo Ivo Ivo Ada Ada"),
        ("a{{// no {{user}} }}b{{comment: no}}c{{hidden_key:no}}d{{noop}}", "abcd"),
        ("{{reverse:Hi {{user}}}}", "adA iH"),
        ("a\n\n{{trim}}\nb{{newline}}c", "ab\nc"),
        (r"{{random:a\,b}} {{pick::a, b::a, b}} {{random: {{user}} ,{{user}}}}", "a,b a, b Ada"),
        ("{{roll:1}} {{roll:D1}} {{roll 3d1+4}} {{roll:0}}", "1 1 7 {{roll:0}}"),
        ("{{setvar::x::{{user}}::1}}{{getvar::x}}{{getvar::y}}", "Ada::1"),
        (
            "{{description}}/{{personality}}/{{persona}}/{{model}}",
            "Ivo is calm/calm/Ada flies/tiny",
        ),
        ("{{lastMessage}} {{lastCharMessage}} {{input}}", "{{char}} Ahoy {{char}}"),
        ("{{unknown {{user}}}} {{{user}}} }} {{ {{user}}", "{{unknown Ada}} {Ada} }} {{ Ada"),
        ("{{scenario}}", "loop "),
    ],
)
def test_macros(expand, text, expected):
    card = {"description": "{{char}} is {{personality}}", "personality": "calm"}
    card["scenario"] = "loop {{scenario}}"
    assert expand(text, card, ("Ahoy", "{{char}}"), bio="{{user}} flies") == expected


def test_a_name_is_never_taken_for_a_macro_or_a_list(expand):
    assert expand("{{random:{{char}}}}", {"nickname": r"G, {{user}} \1"}) == r"G, {{user}} \1"


def test_the_clock(expand):
    before = datetime.now().replace(second=0, microsecond=0)
    iso, spoken = expand("{{isodate}} {{isotime}};{{weekday}} {{date}} {{time}}").split(";")
    assert before <= datetime.fromisoformat(iso) <= datetime.now()
    assert datetime.strptime(spoken, "%A %B %d, %Y %I:%M %p") == datetime.fromisoformat(iso)


def test_a_sentence_that_tells_the_time_stands_near_the_end_of_a_chat(extensions):
    card = {
        "system_prompt": "Go.\nClock: {{isotime}}\nOn.",
        "scenario": "Fog. It is {{time}}! Calm.",
    }
    messages = chat("One", "Two", "Three")
    *lasting, timed, newest = texts(request_for(extensions, messages, card=card))
    assert [*lasting, newest] == ["Go.\n\nOn.", "Scenario: Fog. Calm.", "One", "Two", "Three"]
    assert re.fullmatch(r"Clock: \d\d:\d\d\nIt is \d+:\d\d [AP]M!", timed)
    once = texts(request_for(extensions, messages, card=card, source="run"))
    assert re.fullmatch(r"Scenario: Fog. It is \d+:\d\d [AP]M! Calm.", once[1])


def test_random_follows_the_seed_and_pick_follows_the_chat(expand):
    assert {expand("{{roll:d3}}{{random:a,b}}", seed=seed) for seed in range(60)} == {
        f"{number}{letter}" for number in "123" for letter in "ab"
    }
    rolls, picks = "{{roll:1000000}}", "{{pick:a,b,c}}" * 20
    assert expand(rolls, seed=5) == expand(rolls, seed=5) != expand(rolls, None, "abc", seed=5)
    assert expand(picks, seed=5) == expand(picks, None, "abc", seed=6)
    assert expand(picks) != expand(picks, chat_id="b")
    assert len(set(expand(picks))) == 3


@pytest.mark.parametrize(
    "card",
    [
        {"description": "{{setvar::a::x}}" + "{{setvar::a::{{getvar::a}}{{getvar::a}}}}" * 80},
        {
            "description": "{{personality}}" * 999,
            "personality": "{{scenario}}" * 999,
            "scenario": "{{noop}}" * 999,
        },
    ],
)
def test_macros_that_multiply_are_stopped_and_named(extensions, card):
    hooks = hooks_for(extensions, card=card)
    assert texts(hooks.request(chat("Hi"))) == ["Hi"]
    assert "macros of the card" in hooks.warnings[0]


def test_deep_or_unclosed_braces_are_harmless(expand):
    assert "x" in expand("{{reverse:" * 3000 + "x" + "}}" * 3000)
    assert expand("{{a" * 50_000) == "{{a" * 50_000


ODD = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.sampled_from(
        ["", " ", "3", "true", "/(/", "/", "{{", "{{noop}}", "@@depth x", "Hi", 10**400]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)


def odd_fields(names, **fixed):
    return st.fixed_dictionaries(fixed, optional=dict.fromkeys(names.split(), ODD))


@pytest.mark.parser
@given(
    odd_fields(
        "name nickname description mes_example system_prompt first_mes alternate_greetings",
        extensions=ODD | st.fixed_dictionaries({"depth_prompt": odd_fields("prompt depth role")}),
    ),
    odd_fields(
        "scan_depth token_budget recursive_scanning",
        entries=ODD
        | st.lists(
            odd_fields(
                "keys secondary_keys selective constant insertion_order priority position",
                content=st.just("Lore") | ODD,
                extensions=odd_fields(
                    "position depth role probability group group_weight sticky cooldown delay "
                    "scan_depth selectiveLogic delay_until_recursion"
                ),
            ),
            max_size=3,
        ),
    ),
)
def test_no_type_in_a_card_or_a_book_breaks_a_reply(extensions, card, lore):
    assert "Hi" in texts(request_for(extensions, chat("Hi", "Ho", "Hi"), card=card, books=[lore]))

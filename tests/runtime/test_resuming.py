"""Going on from a reply, a user's draft or a raw text, and the template's thinking modes."""

import pytest

from loaders.protocol import Failure, Message
from loaders.reasoning import style_of
from loaders.runtime.thinking import thinking_modes
from loaders.sandbox import process
from tests.runtime.test_context import turns
from tests.runtime.test_templates import REAL, engine_for
from tests.support.scripted import CHATML, Bench, ScriptedEngine, conversation, says

SPACED = (
    "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
)
OPENS = CHATML + "{% if enable_thinking is false %}<think></think>{% else %}<think>\n{% endif %}"
OURS = {"plain": None, "spaced": SPACED, "opens": OPENS}
# What each writes before its answer, in a mode.
LEADS = [
    *((name, None, []) for name in REAL if "2.5" in name or "2b" in name or "-Instruct" in name),
    ("plain", None, [" "]),
    ("spaced", None, [" "]),
    ("opens", "on", ["so", " hm\n", "</th", "ink>", "\n\n"]),
    ("Qwen-Qwen3-0.6B", "on", ["<think>", "\n", "so", " hm\n", "</think>", "\n\n"]),
    ("Qwen-Qwen3-0.6B", "off", []),
    ("Qwen3.5-4B", "on", ["so", " hm\n", "</think>", "\n\n"]),
    ("Qwen3.5-4B", "off", []),
    ("Qwen-QwQ-32B", "on", ["so", " hm\n", "</think>", "\n\n"]),
    ("Qwen-QwQ-32B", "off", ["\n\n"]),
    ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "on", ["so", " hm\n", "</think>", "\n\n"]),
    ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "off", ["\n\n"]),
    ("google-gemma-4-31B-it", "on", ["<|channel>", "thought\n", "so", " hm\n", "<channel|>"]),
    ("google-gemma-4-31B-it", "off", []),
    (
        "openai-gpt-oss-120b",
        "low",
        [
            *("<|channel|>", "analysis", "<|message|>", "so", " hm\n", "<|end|>", "<|start|>"),
            *("assistant", "<|channel|>", "final", "<|message|>"),
        ],
    ),
]


def engine(name):
    return {"template": OURS[name]} if name in OURS else engine_for(name)


def prompt_of(reply):
    return reply.events[0].prompt


@pytest.mark.parametrize(("name", "thinking", "lead"), LEADS)
def test_a_reply_cut_anywhere_goes_on_from_what_the_model_wrote(name, thinking, lead):
    script = [*lead, "It", " is", " ", "4", "."]
    scripted = ScriptedEngine(script, **engine(name))
    bench, tokens = Bench(scripted), list(scripted.script)

    def ask(says, **options):
        scripted.script = says
        return bench.ask(thinking=thinking, **options)

    whole = ask(tokens[:])
    assert (whole.reasoning, whole.text) == ("so hm\n" * ("so" in lead), "It is 4.")
    cuts = [script.index(piece) + 1 for piece in ("so", "It", " is", "4") if piece in script]
    for cut in cuts:
        first = ask(tokens[:], max_tokens=cut)
        rest = ask(tokens[cut:], prefill=first.text, thought=first.reasoning, resumes=True)
        assert prompt_of(rest) == prompt_of(whole) + "".join(script[:cut])
        assert first.reasoning + rest.reasoning == whole.reasoning
        assert first.text + rest.text == whole.text


def test_a_continued_reply_is_the_uncut_one_and_comes_from_the_cache():
    bench, options = Bench(ScriptedEngine()), {"presence_penalty": 2}
    whole, first = bench.ask(max_tokens=20, **options), bench.ask(max_tokens=8, **options)
    rest = bench.ask(max_tokens=12, prefill=first.text, resumes=True, **options)
    assert first.text + rest.text == whole.text
    assert rest.end.cached_tokens == rest.end.prompt_tokens - 1


@pytest.mark.parametrize("script", [[" there"], [" ", "there"], ["there"]])
def test_a_last_space_is_neither_lost_nor_doubled(script):
    reply = says(*script, prefill="Hi ", resumes=True)
    assert (prompt_of(reply)[-3:], reply.text) == ("\nHi", "there")


def test_a_marker_that_the_cut_split_still_counts():
    plain = {"engine": engine("plain"), "resumes": True}
    assert says("er:", " more", prefill="Hi\nUs", **plain).text == ""
    assert says("ed", " up", prefill="Hi\nUs", **plain).text == "ed up"
    reply = says("ink>", "Four", thought="hm</th", resumes=True)
    assert (reply.reasoning, reply.text) == ("", "Four")


def test_a_thought_goes_on_though_thinking_has_been_turned_off():
    reply = says("m", thought="h", thinking="off", resumes=True, engine=engine("opens"))
    assert (prompt_of(reply).endswith("assistant\n<think>\nh"), reply.reasoning) == (True, "m")


def test_a_long_reply_keeps_its_turns_then_drops_them_then_says_why_it_cannot_go_on():
    bench, chat, text, dropped = Bench(ScriptedEngine(context=512)), turns(8), "", []
    for _ in range(20):
        reply = bench.ask(chat, trim=True, prefill=text, resumes=True, max_tokens=100)
        if isinstance(reply.end, Failure):
            break
        text += reply.text
        dropped.append(reply.events[0].dropped_messages)
    assert (dropped[:2], dropped[-1], len(text) > 480) == ([0, 0], len(chat) - 1, True)
    assert "This reply cannot go on" in reply.end.message


def test_a_greeting_with_nothing_before_it_goes_on():
    assert says("!", messages=[], prefill="Hello", resumes=True).text == "!"


@pytest.mark.parametrize("name", [*REAL, *OURS])
def test_the_model_writes_a_users_turn_where_the_template_puts_one(name):
    bench = Bench(scripted := ScriptedEngine([], **engine(name)))
    opener = style_of(scripted.info.vocabulary.template or "").opener

    def write(chat, *script, **options):
        scripted.script = [token for piece in script for token in scripted.encode(piece)]
        return bench.ask(chat, role="user", resumes=True, **options)

    for roles in [(), ("system", "assistant"), ("user", "assistant"), ("user",)]:
        chat = conversation(*roles)
        real = prompt_of(bench.ask([*chat, Message("user", "Why not?")]))
        before, after = real.rsplit("Why not?", 1)
        reply = write(chat, " not?", after, "Because", prefill="Why")
        assert (prompt_of(reply), reply.text, reply.reasoning) == (f"{before}Why", " not?", "")
        reply = write(chat, " Why" if before.endswith(" ") else "Why", opener, "hm")
        assert (prompt_of(reply), reply.text) == (before.removesuffix(" "), "Why")


def test_a_users_turn_is_never_empty():
    assert says("<|im_end|>", "Hi", role="user", resumes=True).text.endswith("Hi")


@pytest.mark.parametrize("name", REAL)
def test_thinking_lists_what_the_template_responds_to(name):
    expected = {mode for each, mode, _ in LEADS if each == name} - {None}
    bench = Bench(ScriptedEngine([], **engine(name)))
    modes = bench.capabilities.thinking
    assert modes == (
        ("low", "medium", "high") if "low" in expected else ("on", "off")[: len(expected)]
    )
    usual, lacking, *chosen = (
        prompt_of(bench.start(thinking=mode)) for mode in (None, "max", *modes)
    )
    assert lacking == usual
    assert len(set(chosen)) == len(modes)


@pytest.mark.parametrize(
    ("source", "modes"),
    [
        ("{# enable_thinking, reasoning_effort #}", []),
        ("{{ '!' if thinking }}", ["on", "off"]),
        (
            "{{ reasoning_effort | default('high') if enable_thinking }}",
            ["off", "low", "medium", "high"],
        ),
        ("{{ reasoning_effort }}", ["low", "medium", "high"]),
        ("{{ '!' if reasoning_effort == 'low' }}", ["low", "high"]),
        (
            "{{ reasoning_effort if reasoning_effort in ('none', 'high') else 1 / 0 }}",
            ["off", "high"],
        ),
        ("{% if enable_thinking %}", []),
        ("{{ thinking }}" + "{% for _ in range(99999) %}" * 2 + "{% endfor %}" * 2, []),
    ],
)
def test_thinking_is_found_by_trying_and_a_bad_template_has_none(source, modes, monkeypatch):
    if "range" in source:
        monkeypatch.setattr(process, "MAX_SECONDS", 0.1)
    assert list(thinking_modes(source + CHATML)) == modes


def test_a_raw_text_has_no_template_one_bos_and_its_special_tokens():
    for text in ("a<|im_start|>", "<s>a<|im_start|>"):
        scripted = ScriptedEngine(["<|im_start|>", "<think>"], template="{% if", adds_bos=True)
        assert Bench(scripted).ask(text=text).text == "<|im_start|><think>"
        assert scripted.caches[0][:3] == [256, ord("a"), 258]
    assert says("a", text="").events[0].prompt_tokens == 1


def test_a_long_raw_text_keeps_its_end_and_its_cut_holds():
    bench, text, replies = Bench(ScriptedEngine(context=256, adds_bos=True)), "word" * 100, []
    assert bench.ask(text=text).end.code == "context_length_exceeded"
    for _ in range(20):
        replies.append(reply := bench.ask(text=text, trim=True, max_tokens=8))
        assert prompt_of(reply) == text[reply.events[0].dropped_tokens - 1 :] != text
        text += reply.text
    assert len(text) == 400 + 20 * 8
    assert sum(each.end.prompt_tokens - each.end.cached_tokens == 1 for each in replies) >= 16

import pytest

from loaders.protocol import Message
from tests.support.scripted import Bench, ScriptedEngine
from tests.support.scripted_api import scripted_api

PERSONA = Message("system", "p" * 100)


def turns(count):
    pairs = ((Message("user", f"q{n}?"), Message("assistant", f"a{n}.")) for n in range(count))
    return [message for pair in pairs for message in pair][:-1]


@pytest.mark.known_fault("a prompt that is too long is cut in silence")
def test_an_overlong_prompt_is_refused_with_both_counts():
    (failure,) = Bench(ScriptedEngine(context=256)).ask("x" * 981).events
    assert failure.code == "context_length_exceeded"
    assert "1000 tokens, and the context holds 256" in failure.message


@pytest.mark.known_fault("a prompt that is too long is cut in silence")
def test_the_api_refuses_it_with_400(tmp_path):
    with scripted_api(tmp_path) as api:
        api.use(context=256)
        response = api.post("chat/completions", messages=[{"role": "user", "content": "x" * 981}])
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
    assert "1000 tokens, and the context holds 256" in error["message"]


def test_a_reply_allowance_is_shortened_to_fit():
    done = Bench(ScriptedEngine(context=64)).ask(max_tokens=1000).end
    assert (done.finish_reason, done.prompt_tokens + done.completion_tokens) == ("length", 64)


@pytest.mark.known_fault("trimming eats the character's definition")
def test_trimming_drops_whole_old_turns_and_keeps_the_persona():
    engine, chat = ScriptedEngine(["ok"], context=256), turns(40)
    accepted = Bench(engine).ask([PERSONA, *chat], trim=True).events[0]
    prompt = b"".join(map(engine.token_bytes, engine.caches[0])).decode()
    kept = chat[accepted.dropped_messages :]
    assert (kept[0].role, kept[-1]) == ("user", chat[-1])
    assert [message for message in [PERSONA, *chat] if message.content in prompt] == [
        PERSONA,
        *kept,
    ]
    assert accepted.prompt_tokens <= 256 * 3 // 4


@pytest.mark.known_fault("trimming eats the character's definition")
def test_what_cannot_be_trimmed_to_fit_is_explained():
    messages = [PERSONA, *turns(3), Message("user", "x" * 200)]
    failure = Bench(ScriptedEngine(context=256)).ask(messages, trim=True).end
    assert "the instructions and the newest message" in failure.message


def test_a_cut_holds_for_many_turns_so_the_cache_is_reused():
    bench = Bench(ScriptedEngine(context=1024))
    replies = [bench.ask([PERSONA, *turns(n)], trim=True, max_tokens=2) for n in range(60, 100)]
    assert all(reply.events[0].dropped_messages for reply in replies)
    warm = [reply for reply in replies if reply.end.prompt_tokens - reply.end.cached_tokens < 50]
    assert len(warm) >= 32


def test_a_long_last_reply_is_kept_at_the_cost_of_a_shorter_next_one():
    chat = [*turns(9), Message("assistant", "x" * 800), Message("user", "continue")]
    accepted = Bench(ScriptedEngine(context=1000)).ask(chat, trim=True).events[0]
    assert accepted.dropped_messages == len(chat) - 3


def test_an_empty_prompt_is_refused():
    assert (
        "empty" in Bench(ScriptedEngine()).ask("", template="{{ messages[0].content }}").end.message
    )


def test_an_overflowed_chat_reads_under_a_fifth_of_its_prompts():
    bench, chat, ends = Bench(ScriptedEngine([], batch_limit=512)), [PERSONA], []
    for number in range(50):  # turns of 150 tokens
        chat.append(Message("user", f"{number:0128}"))
        if number >= 29:
            ends.append(bench.ask(chat, trim=True).end)
        chat.append(Message("assistant", "."))
    cached = sum(end.cached_tokens for end in ends[1:])
    assert cached >= 0.8 * sum(end.prompt_tokens for end in ends[1:])


def test_a_cut_does_not_move_back_when_lore_goes():
    bench, dropped = Bench(ScriptedEngine([], context=2048, batch_limit=512)), []
    for count in range(70, 110):
        *chat, question = turns(count)
        lore = [Message("system", "l" * 100)] * (count % 2)
        dropped.append(bench.ask([*chat, *lore, question], trim=True).events[0].dropped_messages)
    assert dropped == sorted(dropped)
    assert len(set(dropped)) > 1

import itertools
import sys

import pytest

from loaders.protocol import Fault, Message, Note
from tests.support.extensions import worker_extension
from tests.support.scripted import CHATML, Bench, ScriptedEngine

COUNTING = """
    @hook
    def logits_processor(request, tokenizer):
        letters = iter(tokenizer.encode(request.messages[0].content))
        def process(token_ids, logits):
            logits[next(letters)] = 100
            return logits
        return process
"""


@pytest.fixture
def using(tmp_path):
    numbers = itertools.count()
    return lambda *codes: tuple(worker_extension(tmp_path / f"e{next(numbers)}", c) for c in codes)


@pytest.fixture
def bench():
    return Bench(ScriptedEngine())


def faults(reply):
    return [(each.extension, each.cause) for each in reply.events if isinstance(each, Fault)]


def per_token(body):
    return f"""
        @hook
        def logits_processor(request):
            def process(token_ids, logits):
                {body}
            return process
    """


def test_requests_at_once_share_no_state(bench, using):
    extensions = using(COUNTING)
    texts = ["HELLO", "WORLD", "AGAIN"]
    replies = [bench.start(text, max_tokens=5, extensions=extensions) for text in texts]
    bench.finish()
    assert [reply.text for reply in replies] == texts
    assert max(map(len, bench.engine.forwards)) > 1


def test_processors_run_in_their_order(bench, using):
    first, second = using(*(per_token(f"logits[:] = 0; logits[{id_}] = 1") for id_ in b"AB"))
    assert bench.ask(max_tokens=1, extensions=(first, second)).text == "B"
    assert bench.ask(max_tokens=1, extensions=(second, first)).text == "A"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("\nthis is not Python", "NameError: name 'this' is not defined (worker.py, line 2)"),
        ("\ndef (:", "SyntaxError"),
        ("\nimport no_such_package", "needs the package no_such_package"),
        ("\nraise SystemExit(3)", "SystemExit: 3"),
        ("\n@hook\ndef logit_processor(): pass", "no hook logit_processor"),
        ("\n@hook\ndef logits_processor(model): pass", "model"),
        ("\n@hook\ndef logits_processor(): return 5", "not callable"),
        ("\n@hook\ndef samplers(): return [1]", "AttributeError"),
        ("\n@hook\ndef pin_prefix(): return -1", "not a number from 0"),
        ("\n@hook\ndef cache_used(): 1 / 0", "ZeroDivisionError"),
        ("\n@hook\ndef stop_condition(): return lambda: True", "TypeError"),
        ("\n@hook\ndef token_observer(): return lambda *_: {1}", "not JSON"),
        ("\n@hook\ndef token_observer(): return lambda *row: row[2].fill(0)", "read-only"),
        (per_token("logits[:] = 0; token_ids.clear(); 1 / 0"), "(worker.py, line 5)"),
        ("\ndef logits_processor(): pass", "needs @hook"),
        ("\n@hook\nasync def cache_used(): pass", "plain def"),
        ("\nasync def f(*_): pass\n@hook\ndef stop_condition(): return f", "plain def"),
        ("\ndef f(*_): yield\n@hook\ndef stop_condition(): return f", "not yield"),
        ("\n@hook\ndef token_observer(): return lambda *_: float('nan')", "not JSON"),
        ("\n@hook\ndef cache_used(): raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("\n@hook\ndef samplers(tokenizer): tokenizer.decode([-1])", "no token -1"),
        ("\n@hook\ndef samplers(request): request.sampling.logit_bias['65'] = 99; 1 / 0", "Zero"),
        (per_token("return logits[:5]"), "shape (5,)"),
        (per_token("return logits * float('nan')"), "not a number"),
        (per_token("logits[:] = float('-inf')"), "no token to choose"),
    ],
)
def test_a_failure_is_named_once_and_harms_nothing_else(bench, using, code, cause):
    broken, sound = using(code, per_token("logits[ord('a') : ord('n')] = -99"))
    options = {"max_tokens": 12, "temperature": 1, "seed": 1}
    expected = bench.ask(extensions=(sound,), **options).text
    reply = bench.ask(extensions=(broken, sound), **options)
    ((name, said),) = faults(reply)
    assert (reply.text, name) == (expected, broken.name)
    assert cause in said
    assert min(expected) >= "n"


def test_a_stop_condition_sees_the_answer_so_far(using):
    code = "\n@hook\ndef stop_condition(): return lambda ids, answer: answer.count('.') == 2"
    reply = Bench(ScriptedEngine(["A.", " B", ".", " C."])).ask(extensions=using(code))
    assert (reply.text, reply.end.finish_reason) == ("A. B.", "stop")


def test_an_observer_sees_the_models_own_logits(using):
    code = "\n@hook\ndef token_observer(): return lambda id_, text, row: [text, float(row[id_])]"
    extensions = using(per_token("logits += 7"), code)
    reply = Bench(ScriptedEngine(["A", "B"])).ask(extensions=extensions, repetition_penalty=2)
    notes = [each.value for each in reply.events if isinstance(each, Note)]
    assert notes == [["A", 0], ["B", 0], ["", 0]]


def test_its_random_choices_follow_the_seed_and_disturb_no_others(bench, using):
    drawing, choosing = using(
        per_token("request.random.random()"),
        per_token("logits[request.random.integers(65, 91)] = 99"),
    )

    def text(seed, *extensions):
        return bench.ask(max_tokens=9, temperature=1, seed=seed, extensions=extensions).text

    assert text(1, drawing) == text(1)
    assert text(1, choosing) == text(1, drawing, choosing) != text(2, choosing)


def test_idle_hooks_cost_nothing_for_a_token(using):
    def calls_for(extensions):
        bench, calls = Bench(ScriptedEngine()), []
        bench.start(max_tokens=50, extensions=extensions)
        bench.service.step()
        sys.setprofile(lambda frame, *_: calls.append(frame.f_code.co_filename))
        bench.service.step()
        sys.setprofile(None)
        return [name for name in calls if "extensions.py" in name or "pluggy" in name]

    assert calls_for(()) == calls_for(using("\n@hook\ndef logits_processor(): return None")) == []
    assert calls_for(using(per_token("return logits")))


PINNING = """
    @hook
    def pin_prefix(request):
        return 100 if request.messages[0].role == "system" else None
"""


@pytest.mark.parametrize("engine", [{"slots": 2}, {"context": 300}], ids=["slots", "memory"])
@pytest.mark.parametrize(("codes", "is_kept"), [((), False), ((PINNING,), True)])
def test_a_pinned_prefix_outlasts_newer_prompts(using, engine, codes, is_kept):
    bench, system = Bench(ScriptedEngine(**engine)), Message("system", "s" * 120)
    options = {"max_tokens": 3, "extensions": using(*codes)}
    first = bench.ask([system, Message("user", "One")], **options)
    for letter in "abcde":
        bench.ask(letter * 160, **options)
    again = bench.ask([system, Message("user", "One")], **options)
    assert (again.end.cached_tokens >= 100, again.text) == (is_kept, first.text)


def test_chats_that_share_a_pin_keep_their_own_caches(using):
    bench, extensions = Bench(ScriptedEngine(context=2000)), using(PINNING)
    for letter in "aba":
        chat = [Message("system", "s" * 120), Message("user", letter * 500)]
        reply = bench.ask(chat, max_tokens=1, extensions=extensions)
    assert reply.end.cached_tokens > 600


def test_a_pin_gives_way_when_nothing_else_can(using):
    bench = Bench(ScriptedEngine(context=300))
    options = {"max_tokens": 3, "extensions": using(PINNING)}
    bench.ask([Message("system", "s" * 120), Message("user", "One")], **options)
    assert bench.ask("x" * 270, **options).end.completion_tokens == 3


@pytest.mark.parametrize(("choice", "kept"), [("None", "b"), ("len(cached) - 1", "a"), ("9", "b")])
def test_an_extension_chooses_what_is_evicted(using, choice, kept):
    bench = Bench(ScriptedEngine(slots=2))
    extensions = using(f"\n@hook\ndef choose_eviction(cached): return {choice}")
    for letter in "abc":
        reply = bench.ask(letter * 99, max_tokens=1, extensions=extensions)
    assert bench.ask(kept * 99, max_tokens=1).end.cached_tokens > 99
    assert bool(faults(reply)) == (choice == "9")


@pytest.mark.parametrize(("answer", "dropped"), [("len(messages) - 1", 20), ("0", 16)])
def test_an_extension_chooses_where_a_chat_is_cut(using, answer, dropped):
    turns = [Message(("user", "assistant")[index % 2], "x" * 30) for index in range(21)]
    extensions = using(f"\n@hook\ndef cut_chat(messages): return {answer}")
    bench, chat = Bench(ScriptedEngine(context=400)), [Message("system", "Kept."), *turns]
    reply = bench.ask(chat, trim=True, max_tokens=100, extensions=extensions)
    assert reply.events[0].dropped_messages == dropped
    assert b"Kept." in bytes(token for token in bench.engine.caches[0] if token < 256)


def test_optional_text_gives_way_before_any_turn():
    chat = [Message("system", "e" * 200, optional=True), Message("user", "u" * 100)]
    for trim in (True, False):
        benches = (Bench(ScriptedEngine(context=size)) for size in (900, 300))
        roomy, tight = (each.ask(chat, trim=trim, max_tokens=1).end for each in benches)
        assert roomy.prompt_tokens > 300 > 200 > tight.prompt_tokens > 100


def test_a_prefill_opens_the_reply_and_stays_text():
    bench = Bench(ScriptedEngine([" on"]))
    assert bench.ask(prefill="Go</s>").text == "Go</s> on"
    assert bytes(bench.engine.caches[0][-17:-1]) == b"assistant\nGo</s>"


def test_a_prefill_closes_the_reasoning_that_a_template_opens():
    bench = Bench(ScriptedEngine([" on"], template=CHATML + "<think>\n"))
    reply = bench.ask(prefill="Go")
    assert (reply.text, reply.reasoning) == ("Go on", "")
    assert bytes(bench.engine.caches[0][-13:-1]) == b"</think>\n\nGo"

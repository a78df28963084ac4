"""The engine here writes noise, so whatever is valid is the constraint's doing."""

import json
import re
from dataclasses import replace

import llama_cpp
import numpy as np
import pytest

from loaders.engines.llama_cpp.tokenizer import Tokenizer
from loaders.protocol import Done
from modules.paths import ROOT
from tests.support.extensions import worker_extension
from tests.support.sampling import bundled, worded_engine
from tests.support.scripted import CHATML, CONTROLS, Bench, ScriptedEngine, says

WORDS = [
    '{"',
    '": ',
    "true",
    "12",
    " a",
    "ab",
    '"}',
    "é",
    ">{",
    ">\n\n",
    "\n\n",
    "",
    "<think>",
    "z",
]
SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"né": {"type": "string", "maxLength": 6}, "ok": {"type": "boolean"}},
        "required": ["né", "ok"],
        "additionalProperties": False,
    }
)
THINKING = {"template": CHATML + "<think>\n"}
SPM = ROOT.parent / "shared/data/vocab/ggml-vocab-llama-spm.gguf"


def answers(bench=None, count=8, **options):
    bench = bench or Bench(worded_engine(WORDS))
    usual = {"temperature": 1, "max_tokens": 1500}
    replies = [bench.ask(seed=seed, **usual | options) for seed in range(count)]
    for reply in replies:
        assert isinstance(reply.end, Done), reply.end
        assert reply.end.finish_reason == "stop"
    return [reply.text for reply in replies]


def assert_fits_schema(texts):
    for value in map(json.loads, texts):
        assert [(key, type(each)) for key, each in value.items()] == [("né", str), ("ok", bool)]
        assert len(value["né"]) <= 6


@pytest.fixture
def bench():
    """Without the token that would set it thinking."""
    return Bench(worded_engine([word for word in WORDS if word != "<think>"]))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0},
        {"top_k": 1},
        {"top_p": 0.01, "typical_p": 0.1, "top_n_sigma": 0.1, "mirostat_mode": 1},
        {"no_repeat_ngram_size": 1, "top_k": 2, "ban_eos_token": True},
        {"banned_tokens": tuple(range(272))},
        {"logit_bias": {"257": 100, "256": 100}},
        {"extensions": (bundled("dry_xtc", dry_multiplier=9, xtc_probability=1),)},
        {"extensions": (bundled("phrase_ban", phrases=("ok", "{")),)},
    ],
)
def test_no_sampler_breaks_a_schema(bench, settings):
    assert_fits_schema(answers(bench, json_schema=SCHEMA, **settings))


UNRULY = """
import numpy as np

def only_x(ids, logits):
    return np.where(np.arange(len(logits)) == ord("x"), 0, -np.inf)

@hook
def logits_processor():
    return only_x

@hook
def samplers():
    return {"xtc": only_x, "flat": lambda ids, logits: np.zeros_like(logits)}

@hook
def stop_condition():
    return lambda ids, text: True
"""


def test_no_extension_breaks_a_constraint(bench, tmp_path):
    extensions = (worker_extension(tmp_path, UNRULY),)
    assert_fits_schema(answers(bench, json_schema=SCHEMA, extensions=extensions))
    reply = bench.ask(regex="[ab][wx]z*", extensions=extensions)
    assert re.fullmatch("[ab]x", reply.text)
    assert reply.end.warnings == ("An extension left no token to choose, and was overruled.",)


@pytest.mark.parametrize(
    "pattern", [r"[0-9]{3}-[a-c]+é", r" [a-z ]{4}", r"^(yes|no)/\.$", r"<s>|</s>", r"[^a]{5}", "a?"]
)
def test_the_whole_answer_matches_a_regex(bench, pattern):
    assert all(re.fullmatch(pattern, text) for text in answers(bench, regex=pattern))


@pytest.mark.parametrize(
    ("grammar", "pattern"),
    [
        ('root ::= "a"  # a "comment', "a"),
        ('\ufeffroot ::= start "."\r\nstart ::= "root" | "#"\r\n', r"(root|#)\."),
        (r'root ::= "\u00e9\x22\[" [\u0041-\u0043] "\U0001F98A"', 'é"\\[[A-C]🦊'),
        ('root ::= "(" root ")" | [xy]', r"(\(*)[xy](\)*)"),
        ('root ::= [a&&b] "\t"', "[a&b]\t"),
        ('root ::= word "s"\nword ::= [a-cs]+', "[a-cs]+s"),
    ],
)
def test_the_answer_follows_a_gbnf_grammar(bench, grammar, pattern):
    assert all(re.fullmatch(pattern, text) for text in answers(bench, grammar=grammar))


def test_a_dot_in_gbnf_is_any_character():
    assert says("a", "\n", grammar='root ::= "a" .').text == "a\n"


@pytest.mark.parametrize("end", ["</s>", "<|im_end|>"])
def test_each_end_token_ends_it_but_only_once_it_is_met(end):
    reply = says(end, "7", end, "8", regex="[0-9]{2,}")
    assert (reply.text, reply.end.completion_tokens, reply.end.warnings) == ("07", 3, ())


def test_a_prefill_is_part_of_the_answer(bench):
    assert_fits_schema(answers(bench, json_schema=SCHEMA, prefill='{"né": "a'))
    assert answers(bench, 1, regex="done", prefill="done") == ["done"]


@pytest.mark.parametrize(
    ("script", "engine"),
    [
        (["hmm", "</s>", "</", "think", ">\n\n"], THINKING),
        (["hmm", "</s>", "</think>", "\n\n"], THINKING | {"controls": (*CONTROLS, "</think>")}),
        (["<think>", "hmm", "</s>", "</think>"], {"controls": (*CONTROLS, "<think>", "</think>")}),
    ],
)
def test_reasoning_is_free_but_must_lead_to_an_answer(script, engine):
    reply = says(*script, "no", "2", "no", engine=engine, regex="[0-9]{2}")
    assert (reply.reasoning, reply.text) == ("hmm\0", "20")  # the first "no" became a newline


def test_the_token_that_closes_the_reasoning_cannot_begin_a_wrong_answer():
    reply = says("</think", ">no", "</think>", "7", engine=THINKING, regex="[0-9]")
    assert reply.text == "7"


def test_a_model_that_answers_in_channels_may_write_their_headers():
    controls = (*CONTROLS, "<|channel|>", "<|message|>", "<|end|>", "<|start|>")
    engine = {"controls": controls, "template": "{# <|channel|>analysis<|message|> #}" + CHATML}
    text = "<|channel|>analysis<|message|>hmm<|end|><|start|>assistant<|channel|>final<|message|>42"
    bench = Bench(scripted := worded_engine(**engine))
    del scripted._logits
    scripted.script = scripted.encode(text)
    reply = bench.ask(regex="[0-9]{2}")
    assert (reply.reasoning, reply.text, scripted.script) == ("hmm", "42", [])


@pytest.mark.parametrize("limit", [{"max_tokens": 2}, {"stop": ("c",)}])
def test_an_answer_that_was_cut_short_says_so(limit):
    reply = says(regex="abcd", **limit)
    assert (reply.text, reply.end.warnings) == ("ab", ("The reply ended before it met regex.",))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"regex": "(a"}, "regex cannot be used. invalid regex.*unclosed group$"),
        ({"regex": "(?=a)a"}, "regex cannot be used.*look-around"),
        ({"regex": r"[^\s\S]"}, "regex cannot be used"),
        ({"regex": "\ud800"}, "regex cannot be used"),
        ({"regex": "a+", "prefill": "b"}, "regex cannot be used.*beginning, 'b'"),
        ({"grammar": "root ::= missing"}, "grammar cannot be used.*'missing' not found"),
        ({"grammar": 'answer ::= "a"'}, "grammar cannot be used.*'root' not found"),
        ({"grammar": 'root ::= "a"\nb = 1'}, "grammar cannot be used.*line 2"),
        ({"json_schema": '{"type": "thing"}'}, "json_schema cannot be used.*thing"),
        ({"json_schema": '{"uniqueItems": true}'}, "json_schema cannot be used.*uniqueItems"),
        ({"json_schema": '{"$ref": "other.json"}'}, "json_schema cannot be used"),
        ({"json_schema": SCHEMA, "regex": "a"}, "json_schema and regex are set"),
    ],
)
def test_a_bad_constraint_is_refused_by_name_before_the_reply_begins(values, message):
    (failure,) = says(**values).events
    assert failure.code == "invalid_request"
    assert re.match(message, failure.message), failure.message


def spaced_engine():
    """As SentencePiece does, it puts a space before every text that it encodes."""
    engine = worded_engine(WORDS[:6])
    encode = engine.encode
    engine.encode = lambda text, **options: encode(f" {text}", **options)
    return engine


def llama_2_engine():
    if not SPM.is_file():
        pytest.skip("The SentencePiece vocabulary is not here.")
    options = llama_cpp.llama_model_default_params()
    options.vocab_only = True
    tokenizer = Tokenizer(llama_cpp.llama_model_load_from_file(bytes(SPM), options))
    engine, random = worded_engine(), np.random.default_rng(0)
    engine.info = replace(engine.info, vocabulary=tokenizer.vocabulary)
    engine.encode, engine.token_bytes = tokenizer.encode, tokenizer.token_bytes
    engine._logits = lambda run: random.random((run.rows, tokenizer.size), np.float32)
    return engine


@pytest.mark.parametrize("make_engine", [spaced_engine, llama_2_engine])
def test_a_sentencepiece_vocabulary_adds_and_loses_no_space(make_engine):
    bench = Bench(make_engine())
    assert_fits_schema(answers(bench, json_schema=SCHEMA))
    for text in ("Hello  there 🦊", " Hello", "\n a▁b"):
        assert answers(bench, 1, regex=text) == [text]


@pytest.mark.parametrize(
    ("more", "keys"),
    [
        ({}, ["a"]),
        ({"additionalProperties": True}, ["a", "b"]),
        ({"minProperties": 2}, ["a", "b"]),
    ],
)
def test_an_object_gets_other_properties_only_if_its_schema_asks(more, keys):
    """Pydantic's schemas leave them open, and a small model then invents them without end."""
    inner = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], **more}
    schema = json.dumps({"$defs": {"Inner": inner}, "$ref": "#/$defs/Inner"})
    bench = Bench(ScriptedEngine([*'{"a": 1, "b": 2}']))
    assert [*json.loads(bench.ask(json_schema=schema, temperature=0).text)] == keys

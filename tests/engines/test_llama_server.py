"""Remote models against real llama-servers on loopback."""

import json
from array import array
from base64 import b64decode
from contextlib import closing
from dataclasses import replace

import pytest

from loaders.engines.llama_cpp.dialect import DIALECT
from loaders.errors import LoadstoneError
from loaders.protocol import (
    Delta,
    Embed,
    Generate,
    Message,
    Odds,
    Tool,
    Toolbox,
    WorkerExtension,
)
from loaders.sampling import Sampling
from loaders.server_dialect import OPENAI
from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.library.remote_models import Remote
from modules.paths import ROOT
from modules.services import Services
from modules.serving.http import replicas
from modules.serving.http.backend import HttpBackend
from modules.serving.http.bodies import sampler_fields
from modules.serving.http.discovery import discover
from modules.serving.remotes import Changes
from tests.support.engines import repacked
from tests.support.llama_server import LlamaServer
from tests.support.mock_server import KEY
from tests.support.product import wait_until
from tests.support.tiny import tiny_model

CONTEXT = 32768  # so that a toy's reply lasts until it is stopped
SHORT = Sampling(temperature=0, max_tokens=6, ban_eos_token=True, grammar="root ::= [a-z ]+")
HI = Generate((Message("user", "Hi"),), SHORT)
ENDLESS = replace(HI, sampling=replace(SHORT, max_tokens=None))


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    return repacked(tiny_model(folder / "toy", max_position_embeddings=CONTEXT), folder)


@pytest.fixture(scope="module")
def server(gguf):
    with LlamaServer(gguf, context=CONTEXT, key=KEY) as server:
        yield server


def backend_for(*servers, dialect=DIALECT, context=CONTEXT):
    addresses = [f"{each.url}/v1" for each in servers]
    return closing(HttpBackend(addresses, "toy", dialect, context, key=KEY))


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Delta))


def begun(backend):
    events = backend.generate(ENDLESS)
    next(event for event in events if isinstance(event, Delta))
    return events


def test_it_is_recognised_with_its_context_and_slots_and_a_wrong_key_is_told(server, tmp_path):
    found = discover(Remote((f"{server.url}/v1",), "", key=KEY))
    assert (found.dialect, found.context, found.slots, found.notes) == (DIALECT, CONTEXT, 2, ())
    with pytest.raises(LoadstoneError, match="refused the key"):
        Services(tmp_path).remotes.add("toy", Changes(server.url, key="another"))


def test_a_reply_is_the_servers_own_with_its_counts_and_odds(server):
    asked = {"messages": [{"role": "user", "content": "Hi"}], **sampler_fields(HI, DIALECT)}
    direct = server.http.post("/v1/chat/completions", json=asked).json()
    with backend_for(server) as backend:
        accepted, *events, done = backend.generate(replace(HI, odds=2))
        prompt = backend.tokenise(accepted.prompt)
        as_ids = list(backend.generate(Generate((), SHORT, tokens=prompt)))
        assert backend.spell(prompt) == as_ids[0].prompt == accepted.prompt
    assert text_of(events) == text_of(as_ids) == direct["choices"][0]["message"]["content"] != ""
    assert accepted.prompt_tokens == done.prompt_tokens == direct["usage"]["prompt_tokens"]
    assert (done.finish_reason, done.completion_tokens, done.warnings) == ("length", 6, ())
    odds = [event for event in events if isinstance(event, Odds)]
    assert "".join(each.spelling for each in odds) == text_of(events)
    assert {len(each.rivals) for each in odds} == {2}


def test_the_server_uses_each_sampler_as_it_was_set(server):
    extra = {"dry_multiplier": 0.5, "dry_base": 2, "dry_allowed_length": 3, "dry_range": 9}
    extra |= {"dry_sequence_breakers": (), "xtc_probability": 0.25, "xtc_threshold": 0.125}
    heat = {"dynamic_temperature": True, "dynatemp_low": 0.5, "dynatemp_high": 1}
    sampling = Sampling(
        **{"top_k": -1, "min_p": 0.25, "repetition_penalty": 1.5, "seed": 2**32 + 1} | heat,
        max_tokens=1,
        typical_p=0.5,
        repetition_penalty_range=7,
        sampler_priority=("min_p", "top_k"),
    )
    request = Generate((), sampling, extensions=(WorkerExtension("dry_xtc", "", 0, extra),))
    asked = {"prompt": "Hi", **sampler_fields(request, DIALECT)}
    used = server.http.post("/completion", json=asked).json()["generation_settings"]
    expected = {"top_k": 0, "top_p": 1, "min_p": 0.25, "typical_p": 0.5, "seed": 2}
    expected |= {"temperature": 0.75, "dynatemp_range": 0.25, "top_n_sigma": -1}
    expected |= {"repeat_penalty": 1.5, "repeat_last_n": 7, "dry_penalty_last_n": 9}
    expected |= {name: extra[name] for name in extra if name[-5:] not in ("range", "akers")}
    assert {name: used[name] for name in expected} == expected
    assert " ".join(used["samplers"]) == (
        "penalties dry top_n_sigma temperature min_p top_p typ_p top_k xtc"
    )
    assert asked.keys() - used.keys() == {"prompt"}


def test_a_reply_and_the_users_turn_go_on_from_their_first_words(server):
    draft = replace(HI, role="user", prefill="And ", resumes=True)
    with backend_for(server) as backend:
        prefilled = list(backend.generate(replace(HI, prefill="Well")))
        resumed = list(backend.generate(replace(HI, prefill="Well", resumes=True)))
        turn, *_ = backend.generate(replace(draft, sampling=Sampling(max_tokens=1)))
    assert prefilled[0].prompt.endswith("<|im_start|>assistant\nWell")
    assert text_of(prefilled) == "Well" + text_of(resumed) != "Well"
    assert turn.prompt.endswith("Hi<|im_end|>\n<|im_start|>user\nAnd")


def test_a_long_chat_or_text_is_trimmed_or_else_refused_with_both_counts(server):
    turns = [Message(role, "the other one " * 4) for role in ["user", "assistant"] * 20 + ["user"]]
    chat = replace(HI, messages=(Message("system", "Be Ivo."), *turns))
    with backend_for(server, context=256) as backend:
        accepted, *_, done = backend.generate(replace(chat, trim=True))
        text, *_ = backend.generate(Generate((), SHORT, text="the other " * 400 + "end", trim=True))
        with pytest.raises(LoadstoneError, match=r"is \d+ tokens, and the context holds 256"):
            list(backend.generate(chat))
    assert "Be Ivo." in accepted.prompt
    assert accepted.prompt.count("<|im_end|>") == len(chat.messages) - accepted.dropped_messages
    assert 100 < done.prompt_tokens <= 250
    assert (text.prompt[-3:], 100 < text.prompt_tokens <= 250 < text.dropped_tokens) == (
        "end",
        True,
    )
    with backend_for(server, dialect=OPENAI) as plain, pytest.raises(LoadstoneError) as caught:
        list(plain.generate(Generate((), tokens=(5,) * (CONTEXT + 1), sampling=SHORT)))
    assert caught.value.code == "context_length_exceeded"


def test_tools_that_the_template_would_leave_out_are_refused(server):
    with backend_for(server) as backend, pytest.raises(LoadstoneError, match="leaves tools out"):
        list(backend.generate(replace(HI, toolbox=Toolbox((Tool("add"),)))))


@pytest.mark.long
def test_a_forced_call_and_the_choice_of_thinking_go_through_a_real_template(small_model, tmp_path):
    template = ROOT.parent / "shared/data/templates/Qwen-Qwen3-0.6B.jinja"
    if not template.exists():
        pytest.skip("../shared/data is absent")
    schema = '{"type": "object", "properties": {"yes": {"type": "boolean"}}, "required": ["yes"]}'
    toolbox = Toolbox((Tool("say", "", schema),), "required", parallel=False)
    request = Generate(HI.messages, Sampling(temperature=0, max_tokens=200), toolbox=toolbox)
    gguf = repacked(small_model, tmp_path)
    with LlamaServer(gguf, template=template) as server, backend_for(server) as backend:
        backend.learn_thinking()
        accepted, *_, call, done = backend.generate(replace(request, thinking="off"))
    assert backend.capabilities.thinking == ("on", "off")
    assert accepted.prompt.rstrip().endswith("</think>")
    assert (call.name, done.finish_reason) == ("say", "tool_calls")
    assert json.loads(call.arguments).keys() == {"yes"}


def test_vectors_are_the_servers_own(gguf):
    with LlamaServer(gguf, embeds=True) as server, backend_for(server) as backend:
        (result,) = backend.embed(Embed(("one", "the other")))
        direct = server.http.post("/v1/embeddings", json={"input": ["one", "the other"]}).json()
    for vector, row in zip(result.vectors, direct["data"], strict=True):
        assert list(array("f", b64decode(vector))) == pytest.approx(row["embedding"], abs=1e-4)
    assert result.prompt_tokens == direct["usage"]["prompt_tokens"]


def test_cancelling_frees_the_servers_slot(server):
    with backend_for(server) as backend:
        events = begun(backend)
        assert server.busy_slots == 1
        events.cancel()
        *_, done = events
        wait_until(lambda: not server.busy_slots, seconds=20)
    assert done.finish_reason == "cancelled"
    assert max(slot["next_token"][0]["n_decoded"] for slot in used_slots(server)) < CONTEXT // 2


def used_slots(server):
    return [slot for slot in server.http.get("/slots").json() if slot.get("next_token")]


def test_a_dead_replica_ends_its_reply_is_passed_over_and_is_used_when_it_is_back(
    server, gguf, monkeypatch
):
    monkeypatch.setattr(replicas, "CHECK_EVERY_SECONDS", 0.05)
    with (
        LlamaServer(gguf, context=CONTEXT, key=KEY) as first,
        backend_for(first, server) as backend,
    ):
        running = [begun(backend), begun(backend)]
        assert (first.busy_slots, server.busy_slots) == (1, 1)
        running[1].cancel()
        first.kill()
        with pytest.raises(LoadstoneError, match="broke off"):
            list(running[0])
        assert text_of(backend.generate(HI))
        first.start()
        wait_until(lambda: text_of(backend.generate(HI)) and used_slots(first))
        first.kill()
        assert text_of(backend.generate(HI))


@pytest.mark.long
def test_a_real_model_plays_a_character_and_follows_a_schema(small_model, tmp_path):
    services = Services(tmp_path)
    with LlamaServer(repacked(small_model, tmp_path), context=2048) as server:
        services.remotes.add("smol", Changes(f"{server.url}/chat/completions"))
        services.manager.load(services.library.named("smol"), {})

        def ask(text, setup=None, **values):
            values = {"temperature": 0, "max_tokens": 60} | values
            asked = Ask("run", (Message("user", text),), setup or Setup(), values)
            return list(services.replies.start(asked))

        assert "Paris" in text_of(ask("What is the capital of France?"))
        played = ask("Hi", Setup("Wren", preset="Roleplay"), dry_multiplier=0.8, max_tokens=4)
        assert ("Wren" in played[0].prompt, played[-1].warnings) == (True, ())
        schema = {"properties": {"yes": {"type": "boolean"}}, "required": ["yes"]}
        schema = json.dumps(schema | {"type": "object", "additionalProperties": False})
        assert json.loads(text_of(ask("Is ice cold?", json_schema=schema))).keys() == {"yes"}
        services.manager.unload()

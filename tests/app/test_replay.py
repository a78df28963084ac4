"""Replays on a real engine, with the tiny model."""

import hashlib
import json
import shutil
from dataclasses import replace
from threading import Event

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Message, Tool, Toolbox
from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.cli.main import main
from modules.planning.probe import probe_hardware
from modules.receipts.divergence import Branch, find_divergence
from modules.receipts.hashes import Content
from modules.receipts.making import describe_load
from modules.receipts.options import options_for
from modules.receipts.receipt import Written
from modules.receipts.summary import summarise
from modules.services import Services
from modules.serving.remotes import Changes
from tests.support.cards import as_file, v2
from tests.support.extensions import write_extension
from tests.support.mock_server import MockServer, chunk, saying
from tests.support.moving import bring
from tests.support.scripted import CHATML
from tests.support.tiny import edit_json, write_small_adapter

HI = (Message("user", "Hi"),)
PLAN = {"loader": "llama.cpp", "threads": 1, "ctx_size": 512, "deterministic": True}
STEADY = "--deterministic", "--threads", 1, "--max-tokens", 16, "--ban-eos-token"
THINKING = CHATML.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")
TOOLS = Toolbox((Tool("now", "", '{"type": "object", "properties": {}}', True),), "required")
ONLY_A = """
@hook
def logits_processor(tokenizer):
    def process(token_ids, logits):
        logits[tokenizer.encode("a")[-1]] += 100
        return logits
    return process
"""


@pytest.fixture(scope="module")
def app(tiny_llama, tmp_path_factory):
    """Its model stays loaded, and replays that want just that plan use it."""
    app = Services(data := tmp_path_factory.mktemp("data"))
    write_extension(data / "extensions" / "only_a", worker=ONLY_A)
    app.extensions.reload()
    app.manager.load(app.library.at(tiny_llama), PLAN)
    yield app
    app.manager.unload()


def made(app, messages=HI, source="run", values=(), **ask):
    values = {"max_tokens": 12, "temperature": 1, "ban_eos_token": True, **dict(values)}
    list(reply := app.replies.start(Ask(source, messages, values=values, **ask)))
    return reply.receipt


def replayed(app, receipt, **overrides):
    return app.replay(receipt.id, lambda _: None).run(overrides)


def forged(app, receipt, **fields):
    receipt = replace(receipt, id=receipt.id[::-1], **fields)
    app.ledger.own.save(receipt)
    return receipt


def names(verdict):
    return [each.name for each in verdict.changes]


@pytest.mark.parametrize(
    "ask",
    [
        {"prefill": "Once upon"},
        {"template": THINKING, "reasoning_limit": 4},
        {"template": THINKING, "thought": "Hmm"},
        {"values": {"regex": "[a-f]{9}", "ban_eos_token": False}},
        {"values": {"dry_multiplier": 2, "xtc_probability": 0.5, "logit_bias": {"70": 3}}},
        {"source": "api", "keeps_prompt": True, "odds": 2},
    ],
)
def test_each_kind_of_reply_comes_again_and_leaves_no_receipt(app, ask):
    verdict = replayed(app, receipt := made(app, **ask))
    assert (verdict.divergence, verdict.changes, verdict.notes) == (None, [], [])
    assert verdict.written == receipt.texts.written != Written()
    assert app.ledger.latest(1)[0].id == receipt.id


def test_a_call_a_character_and_a_raw_prompt_come_again(app):
    character = bring(app, as_file(v2(description="Tall")), "ivo.json").imported[0]
    list(raw := app.replies.complete(Ask("run", (), values={"max_tokens": 9}), "A b " * 400, bool))
    call = made(app, toolbox=replace(TOOLS, parallel=False), values={"max_tokens": 60})
    for receipt in (call, made(app, setup=Setup(character=character.id)), raw.receipt):
        verdict = replayed(app, receipt)
        assert (verdict.written, verdict.changes) == (receipt.texts.written, [])
    assert call.texts.written.calls[0][0] == "now"


@pytest.mark.parametrize("prefill", ["", "Well"])
@pytest.mark.parametrize("length", [15, 45, 52, 75])
def test_a_trimmed_chat_gets_the_same_prompt(app, length, prefill):
    turns = [Message(("user", "assistant")[n % 2], f"{n} " + "zq " * length) for n in range(13)]
    receipt = made(app, (*turns,), "chat", {"max_tokens": 40}, prefill=prefill)
    assert len(receipt.texts.request.messages) < len(turns)
    verdict = replayed(app, forged(app, receipt))
    assert (verdict.divergence, verdict.changes) == (None, [])


def test_a_stopped_reply_is_compared_as_far_as_it_went(app):
    whole = made(app, values={"max_tokens": 200})
    tokens = whole.texts.written.tokens[:5]
    cut = replace(
        whole.texts, written=Written(app.manager.own.backend.spell(tokens), "", (), tokens)
    )
    verdict = replayed(app, forged(app, whole, texts=cut, finish_reason="cancelled"))
    assert (verdict.divergence, verdict.written) == (None, cut.written)
    assert "as far as it went" in verdict.headline


def test_the_first_token_that_differs_is_shown_with_the_likely_cause(app):
    receipt, spell = made(app, values={"regex": "[a-z]{40}"}), app.manager.own.backend.spell
    true = receipt.texts.written.tokens
    tokens = (*true[:4], *app.manager.own.backend.tokenise("#"))
    texts = replace(receipt.texts, written=Written(spell(tokens), tokens=tokens))
    verdict = replayed(app, forged(app, receipt, texts=texts, cached_tokens=7))
    assert verdict.headline == "The reply differs from token 5 on."
    assert verdict.divergence.shared == spell(true[:4])
    assert [each.first for each in verdict.divergence.branches] == ["#", spell(true[4:5])]
    assert "was deterministic" in verdict.likely_cause
    verdict.receipt.making["plan"]["deterministic"] = False
    assert "not made with --deterministic: 7 of its prompt's tokens" in verdict.likely_cause


def test_a_receipt_without_text_says_how_to_keep_it(app):
    with pytest.raises(LoadstoneError, match=r"store: true.*--keep-prompts"):
        replayed(app, made(app, source="api"))


def test_an_imported_receipt_gets_only_the_users_extensions_and_models(app):
    app.extensions.enable("only_a", True)
    receipt = made(app)
    app.extensions.enable("only_a", False)
    assert set(replayed(app, receipt).written.text.strip()) == {"a"}
    imported = forged(app, receipt, is_imported=True)
    with pytest.raises(LoadstoneError, match="not in the library"):
        replayed(app, imported)  # though it is at the recorded path
    app.add_folder(str(app.manager.own.model.path.parent))
    verdict = replayed(app, imported)
    assert verdict.divergence
    assert "extensions.only_a.code" in names(verdict)
    assert verdict.notes == ["The extension only_a is off, and an imported receipt turns none on."]


def test_a_cancelled_replay_gives_no_verdict(app):
    def report(progress):
        if progress.fraction and progress.stage.startswith("Writing"):
            replay.cancel()

    replay = app.replay(made(app).id, report)
    with pytest.raises(LoadstoneError, match="cancelled"):
        replay.run({})


def test_a_remote_models_reply_comes_again_or_its_server_is_blamed(services):
    with MockServer() as server:
        services.remotes.add("far", Changes(addresses=server.url))
        services.manager.load(services.library.named("far"), {})
        receipt = made(services, values={"ban_eos_token": False})
        server.answer = [chunk("Hel"), Event()]
        reply = services.replies.start(Ask("run", HI))
        for event in reply:
            if isinstance(event, Delta):
                reply.cancel()
        services.manager.unload()
        server.answer = saying("Hello", " there")
        assert not replayed(services, receipt).divergence
        assert server.bodies[-1] == server.bodies[0]
        assert "as far as it went" in replayed(services, reply.receipt).headline
        server.answer = saying("Hello", " you")
        verdict = replayed(services, receipt)
    assert verdict.divergence.branches == (Branch(" there", ""), Branch(" you", ""))
    assert "Its server" in verdict.likely_cause


@pytest.fixture
def command(tmp_path, capsys):
    def run(*arguments):
        try:
            status = main([*map(str, arguments), "--data-dir", str(tmp_path / "data")])
        except SystemExit as end:
            status = end.code
        return status, *capsys.readouterr()

    return run


def receipt_of(command, model, loader, *more):
    status, out, err = command("run", model, "Hi", "--loader", loader, *STEADY, "--json", *more)
    assert status == 0, err
    return json.loads(out)["receipt"]["id"], json.loads(out)["text"]


@pytest.mark.parametrize("given", [{}, {"dtype": "bfloat16", "cache_type": "q8", "ctx_size": 99}])
def test_a_plan_on_transformers_comes_back_from_its_description(services, tiny_llama, given):
    model, here = services.library.at(tiny_llama), probe_hardware()

    def described(options):
        plan = services.advisor.advise(model, options, here).loadable()[0]
        return describe_load(model, plan, None, here)

    making = described({"loader": "transformers", "deterministic": True, **given})
    assert described(options_for(making, services.specs)) == making


def test_an_adapter_is_replayed_and_locked_by_its_hash(command, folder, tmp_path):
    adapter, lock = write_small_adapter(tmp_path / "a.gguf", seed=1), tmp_path / "a.lock"
    flags = "--lora", adapter, "--seed", 1
    receipt_id, text = receipt_of(command, folder, "llama.cpp", *flags)
    assert hashlib.sha256(adapter.read_bytes()).hexdigest() in command("receipts", receipt_id)[1]
    assert command("replay", receipt_id)[:2] == (0, f"{text}\n")
    assert command("lock", folder, *flags, *STEADY, "--output", lock)[0] == 0
    assert command("run", "Hi", "--lock", lock)[:2] == (0, f"{text}\n")

    moved = adapter.rename(tmp_path / "moved.gguf")
    assert "--lora PATH" in command("replay", receipt_id)[2]
    assert command("replay", receipt_id, "--lora", moved)[:2] == (0, f"{text}\n")
    write_small_adapter(adapter, seed=2)
    status, out, _ = command("replay", receipt_id)
    assert (status, "adapter.sha256 was" in out) == (1, True)
    assert f"The adapter {adapter} has the hash" in command("run", "Hi", "--lock", lock)[2]


def test_a_receipt_is_of_the_files_that_were_loaded_and_has_every_sampler(services, folder):
    model = services.library.at(folder)
    services.manager.load(model, PLAN)
    loaded = Content.of_model(model).stamp
    edit_json(folder / "config.json", rms_norm_eps=0.5)
    making = (receipt := made(services)).making
    assert making["model"]["stamp"] == loaded != Content.of_model(model).stamp
    assert "dry_base 1.75" in next(x for x in summarise(receipt) if x.label == "Sampling").more


@pytest.mark.long
def test_a_deterministic_run_on_transformers_replays(command, tiny_llama):
    receipt_id, text = receipt_of(command, tiny_llama, "transformers")
    assert command("replay", receipt_id)[:2] == (0, f"{text}\n")


def test_the_command_follows_a_model_that_moved_and_names_what_changed(command, folder, tmp_path):
    receipt_id, text = receipt_of(command, folder, "llama.cpp")
    assert command("replay", receipt_id)[:2] == (0, f"{text}\n")
    assert receipt_id in command("receipts")[1]
    assert "Deterministic" in command("receipts", receipt_id)[1]

    (tmp_path / "shelf").mkdir()
    moved = shutil.move(folder, tmp_path / "shelf" / "renamed")
    assert "--model-dir" in command("replay", receipt_id)[2]
    flags = "--json", "--model-dir", moved.parent, "--ctx-size", 512
    status, out, _ = command("replay", receipt_id, *flags)
    report = json.loads(out)
    assert (status, report["identical"], report["text"]) == (0, True, text)
    assert report["changes"] == [{"name": "plan.ctx_size", "before": 2048, "after": 512}]
    assert report["notes"] == [f"The model was found at {moved}."]

    shutil.move(moved, folder)
    (folder / "chat_template.jinja").write_text(f"Be brief. {CHATML}")
    edit_json(folder / "config.json", rms_norm_eps=0.5)
    status, out, _ = command("replay", receipt_id)
    assert status == 1
    for expected in ("from token", "Then:", "[[", "model.sha256 was", "template was", "prompt_sha"):
        assert expected in out

    assert "of 1.0 GiB" in command("receipts", "--budget", 1)[1]
    assert json.loads(command("receipts", "clear", "--json")[1])["receipts"] == []
    assert command("replay", receipt_id)[0] == 1
    assert command("receipts", "--budget", "lots")[0] == 2


def test_it_runs_in_the_recorded_environment_though_another_is_current(
    app, command, tiny_llama, tmp_path, monkeypatch
):
    real, older = app.manager.own.environment.folder, "llama.cpp-" + "0" * 12
    (shelf := tmp_path / "cache" / "environments").mkdir(parents=True)
    for name in (real.name, older):
        (shelf / name).mkdir()
        for part in real.iterdir():
            if part.name != "installed.json":
                (shelf / name / part.name).symlink_to(part)
        shutil.copy(real / "installed.json", shelf / name)
    edit_json(shelf / older / "installed.json", versions={"numpy": "0.1"})
    monkeypatch.setenv("LOADSTONE_CACHE", str(shelf.parent))
    receipt_id, _ = receipt_of(command, tiny_llama, "llama.cpp", "--environment", older)
    report = json.loads(command("replay", receipt_id, "--json")[1])
    assert (report["identical"], report["changes"], report["notes"]) == (True, [], [])
    shutil.rmtree(shelf / older)
    report = json.loads(command("replay", receipt_id, "--json")[1])
    assert [each["name"] for each in report["changes"]] == ["loader.packages.numpy"]
    assert report["notes"] == [f"{older} is not installed, so it ran in the current environment."]


def test_a_divergence_within_a_character_or_at_the_end_is_shown_safely():
    def spell(tokens):
        return bytes(tokens).decode(errors="replace")

    one, other, cut = (Written(t, tokens=(*t.encode(),)) for t in ("a\x1b é!", "a\x1b è", "a"))
    found = find_divergence(one, other, spell)
    assert found.lines(("A", "B")) == ["A: a\\u001b [[é]]!", "B: a\\u001b [[è]]"]
    assert find_divergence(one, cut, spell).lines(("A", "B"))[1] == "B: a[[the end]]"
    assert find_divergence(one, replace(one, tokens=(1,)), spell) is None

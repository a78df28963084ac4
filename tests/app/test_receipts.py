"""What receipts record and where they keep it. The test is in the model's place."""

import hashlib
import json
import subprocess
import threading
from dataclasses import asdict, replace
from functools import reduce
from types import SimpleNamespace as Fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Generate, Message, decode
from loaders.sampling import Sampling
from modules.chat.ask import Ask
from modules.receipts.hashes import Content, Hashes
from modules.receipts.importing import imported_receipts
from modules.receipts.making import differences
from modules.receipts.options import options_for
from modules.receipts.store import ReceiptStore
from modules.receipts.summary import summarise
from modules.services import Services
from modules.storage.database import Database
from modules.storage.records import Records
from modules.ui.conversation.receipts import caution
from tests.support.chats import App, done, erase_chat
from tests.support.damage import damaged_documents
from tests.support.moving import backup_of, bring
from tests.support.scripted import conversation

SECRET = "quagga"
QUESTION = (Message("user", SECRET),)


@pytest.fixture
def app(tmp_path):
    return App(tmp_path / "loadstone.db")


def answer(app, source, dropped=0, messages=QUESTION, **ask):
    reply = app.replies.start(Ask(source, messages, **ask))
    _, events = app.started.get()
    for event in (Accepted(3, dropped, SECRET), Delta(SECRET), replace(done(), tokens=(4, 5))):
        events.put(event)
    return reply, list(reply)[-1]


def stored(app, source, **ask):
    return app.ledger.find(answer(app, source, **ask)[0].receipt.id)


def test_a_receipt_has_every_sampler_and_comes_back_as_it_was_saved(app):
    reply, _ = answer(app, "run", values={"top_k": 3, "stop": ["x"], "dry_multiplier": 0.5})
    receipt = app.ledger.own.find(reply.receipt.id)
    assert receipt == reply.receipt
    sampling = receipt.making["sampling"]
    assert sampling.keys() >= vars(Sampling()).keys() - {"seed", "extra"}
    assert (sampling["top_k"], sampling["stop"], sampling["dry_multiplier"]) == (3, ["x"], 0.5)
    assert receipt.making["extensions"]["dry_xtc"]["code"]
    assert (receipt.texts.written.text, receipt.texts.written.tokens) == (SECRET, (4, 5))
    assert receipt.texts.request.sampling.seed is not None  # though nobody chose one


@pytest.mark.parametrize("source", ["api", "notebook"])
def test_other_traffic_leaves_no_text_unless_asked(app, source, tmp_path):
    receipt = stored(app, source, values={"stop": [SECRET], "regex": SECRET})
    assert (receipt.texts, receipt.prompt_sha256) == (None, hashlib.sha256(b"quagga").hexdigest())
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("*.db*"))
    assert stored(app, source, keeps_prompt=True).texts.request.messages[0].content == SECRET


def test_a_chats_receipt_goes_with_its_chat_and_a_temporary_ones_is_never_on_disk(app):
    for is_temporary in (True, False):
        chat_id = app.turn("Hi", "Ho", app.archive.create(is_temporary=is_temporary))
        (receipt_id,) = app.last(chat_id).receipts
        assert app.ledger.find(f" {receipt_id.upper()} ").texts.written.text == "Ho"
        assert (app.store.receipts.find(receipt_id) is None) == is_temporary
        assert not app.ledger.own.newest(1)
        app.archive.delete(chat_id)
        app.archive.purge()
        with pytest.raises(LoadstoneError, match="no receipt"):
            app.ledger.find(receipt_id)
    assert not app.store.run("SELECT * FROM makings")


def test_turns_that_the_model_did_not_read_are_not_kept(app):
    messages = tuple(conversation("system", "user", "assistant", "user"))
    kept = stored(app, "run", messages=messages, dropped=2).texts.request.messages
    assert kept == (messages[0], messages[3])


def test_the_oldest_go_when_the_budget_is_full(app):
    receipt = stored(app, "run")
    for number in range(3000):
        app.ledger.own.save(replace(receipt, id=f"a{number}"))
    app.ledger.own.shrink(1_000_000)
    assert app.ledger.own.find("a2999")
    assert not app.ledger.own.find("a0")


def test_a_receipt_that_cannot_be_saved_does_not_cost_the_reply(app, tmp_path):
    (tmp_path / "receipts.db").mkdir()
    reply, end = answer(app, "api")
    assert (reply.receipt, end.finish_reason) == (None, "stop")
    assert end.warnings[0].startswith("This reply has no receipt.")


def test_a_stored_request_keeps_its_meaning():
    line = b'[0, {"$kind": "Generate", "messages": [{"$kind": "Message", "role": "user", '
    line += b'"content": "Hi"}], "sampling": {"$kind": "Sampling", "seed": 3, "stop": ["x"]}}]'
    assert decode(line)[1] == Generate((Message("user", "Hi"),), Sampling(seed=3, stop=("x",)))


def test_differences_name_what_could_change_an_answer_and_nothing_else(app):
    before = stored(app, "run").making
    after = stored(app, "run", values={"top_k": 9}).making
    after["model"] = {**after["model"], "name": "moved", "path": "elsewhere"}
    after["loader"] = {**after["loader"], "packages": {"numpy": "3"}}
    del before["sampling"]["tfs"]  # as if it were from before there was such a sampler
    assert [str(each) for each in differences(before, after)] == [
        f"sampling.top_k was {before['sampling']['top_k']}, and is now 9",
        'loader.packages.numpy was absent, and is now "3"',
    ]
    touched = {"model": {"stamp": "2", "sha256": "a"}}
    assert not differences({"model": {"stamp": "1", "sha256": "a"}}, touched)
    assert differences({"model": {"stamp": "1", "sha256": None}}, touched)[0].name == "model.stamp"


def test_a_models_hash_is_what_sha256sum_gives(services, folder):
    content, hashes = Content.of_model(services.library.at(folder)), services.ledger.hashes
    names = [file.name for file in content.files]
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= set(names)
    lines = subprocess.run(["sha256sum", *names], cwd=folder, capture_output=True).stdout
    assert hashes.compute(content) == hashlib.sha256(lines).hexdigest()
    one = Content.of([folder / "config.json"])
    (folder / "config.json").write_text("{}")
    assert hashes.compute(one) is None  # it would be the hash of other files than were used


def test_hashing_waits_while_a_reply_runs(services, folder):
    asked, quiet = threading.Event(), threading.Event()
    hashes = Hashes(Records(services.database, "hash"), lambda: asked.set() or not quiet.is_set())
    hashes.compute_when_idle(content := Content.of([folder / "config.json"]))
    assert asked.wait(30)
    hashes.finish(0.05)
    assert hashes.known(content.stamp) is None
    quiet.set()
    hashes.finish(30)
    assert hashes.known(content.stamp) == hashlib.sha256(content.files[0].read_bytes()).hexdigest()


def test_the_makings_of_receipts_that_have_gone_take_no_room(app):
    receipt = stored(app, "api")
    for number in range(1000):
        making = receipt.making | {"preset": str(number)}
        app.ledger.own.save(replace(receipt, id=f"a{number}", making=making))
    app.ledger.own.shrink(app.ledger.own.size // 2)
    assert app.ledger.own.find("a999")


def cautioned(app, message):
    return caution(message, [*map(app.ledger.find, message.receipts)])


def test_a_fork_keeps_its_receipts_and_an_edit_does_not_pass_for_the_models(app):
    first = app.turn("Hi", "Ho")
    fork = app.chats.fork(first, app.last(first).id)
    erase_chat(app.store, first)
    app.chats.go_on(fork, app.last(fork).id)
    app.end(fork, app.started.get()[1], Delta(" ho"), done())
    reply = app.last(fork)
    assert (len(reply.receipts), cautioned(app, reply)) == (2, "")
    assert "not what this receipt records" in cautioned(app, replace(reply, content="Ha"))
    assert "changed after" in cautioned(app, reply.with_texts("Ha", reply.content))
    app.chats.edit(fork, reply.id, reply.id, "Hum", answer=False)
    assert not app.last(fork).receipts
    app.chats.go_on(fork, app.last(fork).id)
    app.end(fork, app.started.get()[1], Delta(" ho"), done())
    assert "wrote only the rest" in cautioned(app, app.last(fork))
    erase_chat(app.store, fork)
    assert not app.store.run("SELECT * FROM receipts")


def test_a_backup_carries_receipts_which_are_then_marked(app, tmp_path):
    (receipt_id,) = app.last(app.turn("Hi", "Ho")).receipts
    there = Services(tmp_path / "there")
    bring(there, backup_of(Services(tmp_path)), "backup.zip")
    assert there.ledger.find(receipt_id) == replace(app.ledger.find(receipt_id), is_imported=True)


def test_an_imported_receipt_that_is_unsound_or_brings_code_is_left_out(app):
    sound = json.dumps(asdict(stored(app, "run")))
    for path, value in (
        ("texts.request.template", "{{ 1 }}"),
        ("texts.request.extensions", [{"name": "x", "folder": "."}]),
        ("texts.request.messages", [{"$kind": "Load"}]),
        ("texts.request.sampling.top_p", -3),
        ("making.model.path", 3),
        ("making.extensions", {"x": 1}),
        ("making.plan", None),
        ("time", 1e300),
        ("id", "<b>"),
    ):
        *parents, name = path.split(".")
        reduce(dict.get, parents, spoilt := json.loads(sound))[name] = value
        assert len([*imported_receipts([spoilt, json.loads(sound), None])]) == 1, path


def test_a_makings_options_name_no_place_and_open_no_port(services):
    plan = {"ctx_size": 512, "gpu_layers": [3, 4], "slots": 9, "quantise": "8bit"}
    plan |= {"lora": "/a", "environment": "b", "nodes": 2, "head_address": "127.0.0.1"}
    options = options_for({"loader": {"id": "vllm"}, "plan": plan}, services.specs)
    chosen = {name: value for name, value in options.items() if value is not None}
    assert chosen == {"loader": "vllm", "ctx_size": 512, "gpu_layers": 7, "quantise": "8bit"}


def test_a_receipt_names_the_draft_model(app):
    app.draft = Fields(model=Fields(name="little"))
    receipt = app.ledger.find(answer(app, "run")[0].receipt.id)
    assert "draft little" in summarise(receipt)[0].more


@pytest.fixture(scope="module")
def stated(tmp_path_factory):
    app = App(tmp_path_factory.mktemp("receipts") / "loadstone.db")
    return json.loads(json.dumps(asdict(answer(app, "run")[0].receipt)))


@pytest.mark.parser
@given(data=st.data())
def test_an_imported_receipt_is_dropped_or_can_be_stored_shown_and_compared(stated, data):
    assert len([*imported_receipts([stated])]) == 1
    for receipt in imported_receipts([data.draw(damaged_documents(stated))]):
        (store := ReceiptStore(Database(None))).save(receipt)
        summarise(store.find(receipt.id))
        differences(receipt.making, stated["making"])

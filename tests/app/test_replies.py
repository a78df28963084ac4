"""What `Replies` asks of the model, and makes of its events. The test is in the model's place."""

from dataclasses import replace

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Message
from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.chat.unseen import count_unseen
from modules.services import Services
from tests.app.test_manager import text_of
from tests.support.chats import App, done
from tests.support.extensions import write_extension
from tests.support.product import SMALL, real_model
from tests.support.scripted import conversation

MEDDLER = """
@hook
def change_input(text): return text + "?"
@hook
def change_prefill(text): return "Ahoy"
@hook
def change_output(text): return text.upper()
@hook
def contribute_prompt():
    return [Contribution("Example", role="user"), Contribution("Stay in character", depth=0)]
"""
CHAT = Ask("chat", tuple(conversation("system", "user", "assistant", "user")))


@pytest.fixture
def run(tmp_path):
    meddler = write_extension(tmp_path / "meddler", app=MEDDLER, worker="\n")
    model = App(tmp_path / "other/loadstone.db")
    replies = replace(Services(tmp_path, extensions=[str(meddler)]).replies, manager=model)

    def run(method, *arguments, says=()):
        reply = getattr(replies, method)(*arguments)
        request, events = model.started.get()
        for event in (*says, done()):
            events.put(event)
        return request, reply, list(reply)[:-1]

    return run


def test_a_continued_reply_adds_only_what_is_new_and_is_changed_whole(run):
    ask = replace(CHAT, prefill="Ahoy, so", setup=Setup(preset="precise", thinking="off"))
    request, reply, events = run("start", ask, says=[Delta(" far")])
    assert (request.prefill, request.resumes, request.thinking) == ("Ahoy, so", True, "off")
    assert (events, reply.output, reply.preset) == ([Delta(" far")], "AHOY, SO FAR", "Precise")
    request, reply, _ = run("start", replace(CHAT, thought="hm"))
    assert (request.prefill, request.thought, reply.input) == ("", "hm", None)


def test_a_users_turn_gets_nothing_that_is_meant_for_the_assistants(run):
    ask = replace(CHAT, values={"regex": "a+", "stop": ["x"], "max_tokens": 5000})
    request, reply, _ = run("impersonate", ask, "Why", says=[Delta(" not")])
    assert (request.role, request.prefill, request.messages[-1]) == (
        "user",
        "Why",
        ask.messages[-1],
    )
    assert (request.sampling.regex, request.sampling.stop, reply.output) == ("", (), None)
    assert request.sampling.max_tokens < 500


def test_a_raw_text_gets_only_the_workers_hooks(run):
    ask = Ask("notebook", (), Setup(preset="Creative"))
    request, reply, events = run("complete", ask, "Once", lambda: False, says=[Delta(" upon")])
    assert (request.text, request.messages, request.prefill) == ("Once", (), "")
    assert "meddler" in [each.name for each in request.extensions]
    assert (events, reply.output, reply.preset) == ([Delta(" upon")], None, "Creative")


def test_a_start_that_the_backend_lacks_warns_if_a_hooks_and_is_refused_if_the_users(tmp_path):
    meddler = write_extension(tmp_path / "meddler", app=MEDDLER)
    model = App(tmp_path / "other/loadstone.db")
    model.capabilities = replace(model.capabilities, lacks=("prefill",))
    replies = replace(Services(tmp_path, extensions=[str(meddler)]).replies, manager=model)
    reply = replies.start(CHAT)
    request, events = model.started.get()
    events.put(done())
    assert (request.prefill, "already begun" in list(reply)[-1].warnings[0]) == ("", True)
    with pytest.raises(LoadstoneError, match="does not support a reply that is already begun"):
        replies.start(replace(CHAT, prefill="So"))


def test_dropped_messages_are_the_chats_own(run):
    _, _, (accepted,) = run("start", CHAT, says=[Accepted(9, 3)])  # the example, and two
    assert accepted.dropped_messages == 2


OWN = conversation("user", "assistant", "system", "user", "assistant", "user")
EXTRA = Message("user", "extra")


@pytest.mark.parametrize(
    ("sent", "dropped", "unseen"),
    [
        (OWN, 0, 0),
        (OWN, 3, 2),
        ([EXTRA, EXTRA, *OWN], 1, 0),
        ([replace(EXTRA, optional=True), *OWN], 3, 2),
        ([OWN[0], EXTRA, *OWN[1:]], 4, 2),
        (OWN[3:], 0, 2),
        ([*OWN[3:], EXTRA, EXTRA], 0, 2),
        ([OWN[0], *OWN[3:]], 0, 0),
        ([EXTRA, *(replace(each, content="changed") for each in OWN)], 4, 2),
    ],
)
def test_unseen_messages_are_counted_whatever_extensions_did(sent, dropped, unseen):
    assert count_unseen(OWN, sent, dropped) == unseen


@pytest.mark.long
@pytest.mark.parametrize("repo", [SMALL, "distilbert/distilgpt2"])
def test_real_models_go_on_as_if_uncut_and_write_for_the_user(services, repo):
    services.manager.load(services.library.at(real_model(repo)), {"threads": 1, "ctx_size": 512})
    ask = Ask("chat", (Message("user", "List three things to see in Paris."),))

    def write(tokens, prefill=""):
        values = {"temperature": 0, "max_tokens": tokens}
        events = list(services.replies.start(replace(ask, values=values, prefill=prefill)))
        return text_of(events), events[-1]

    whole, end = write(24)
    for cut in range(1, end.completion_tokens - 1, 3):
        first, _ = write(cut)
        rest, end = write(24 - cut, first)
        assert first + rest == whole
        assert end.cached_tokens >= end.prompt_tokens - 2
    chat = (*ask.messages, Message("assistant", whole))
    turn = text_of(services.replies.impersonate(Ask("chat", chat, values={"seed": 1}), "And "))
    assert turn[0].isalpha()
    assert "Assistant:" not in turn

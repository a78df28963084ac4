import os
import sys

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Message
from loaders.sampling import Sampling
from modules.characters.card import Card, Cast
from modules.chat.ask import Ask
from modules.chat.turns import TurnHooks, placed
from modules.extensions.hooks import Contribution, Turn
from modules.services import Services
from tests.support.extensions import write_extension

SUFFIX = """
    @hook
    def change_output(text, settings):
        return text + settings["suffix"]
"""
MANIFEST = """
    title: Café
    settings:
      suffix: {type: text, default: "%s"}
      count: {type: int, default: "3", min: 1, max: "5"}
"""


@pytest.fixture
def home(tmp_path):
    for name in "ab":
        write_extension(tmp_path / "extensions" / name, MANIFEST % name, app=SUFFIX)
    return tmp_path


def started(home, *given):
    return Services(home, extensions=[*map(str, given)]).extensions


def output(extensions):
    return TurnHooks(extensions, Turn("api", Cast())).change_output("")


def test_three_are_on_by_default_and_the_flag_adds_to_them(home):
    write_extension(home / "extensions/pushy", "on_by_default: true")
    usual = {"kv_cache_8bit", "character_cards", "dry_xtc"}
    assert {each.name for each in started(home).active} == usual
    assert {each.name for each in started(home, "phrase_ban").active} == {*usual, "phrase_ban"}
    assert [each.problem for each in started(home).all if each.problem or not each.title] == []


def test_the_flag_sets_an_order_and_saves_nothing(home):
    assert (output(started(home, "b", "a")), output(started(home))) == ("ba", "")


def test_changes_hold_at_once_and_after_a_restart(home):
    extensions = started(home)
    for name in "ab":
        extensions.enable(name, True)
    assert output(extensions) == "ab"
    extensions.move("b", -1)
    extensions.configure("a", {"suffix": "!"})
    assert output(extensions) == output(started(home)) == "b!"
    extensions.enable("b", False)
    assert output(extensions) == output(started(home)) == "!"


def test_a_wrong_setting_is_refused_whole(home):
    extensions = started(home, "a")
    with pytest.raises(LoadstoneError, match="count must be a whole number from 1 to 5"):
        extensions.configure("a", {"suffix": "!", "count": "6"})
    assert output(started(home, "a")) == output(extensions) == "a"


def test_a_saved_value_that_a_new_version_refuses_gives_way_to_the_default(home):
    started(home).configure("a", {"count": 5, "suffix": "!"})
    write_extension(home / "extensions/a", (MANIFEST % "a").replace('"5"', "4"))
    assert dict(started(home).named("a").settings) == {"suffix": "!", "count": 3}


def test_reloading_takes_up_new_code_and_new_folders(home):
    extensions = started(home, "a")
    output(extensions)
    write_extension(home / "extensions/a", app="\n@hook\ndef change_output(): return 'mended'")
    write_extension(home / "extensions/c", "title: New")
    extensions.reload()
    assert (output(extensions), extensions.named("c").title) == ("mended", "New")


def test_a_path_is_taken_and_a_wrong_name_lists_the_right_ones(home, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("é x") / "a"
    write_extension(elsewhere, MANIFEST % "other", app="\nfrom .more import *")
    (elsewhere / "more.py").write_text("from .app import hook" + SUFFIX.replace("\n    ", "\n"))
    assert (
        output(started(home, elsewhere)) == output(started(home, elsewhere / "app.py")) == "other"
    )
    with pytest.raises(LoadstoneError, match=r"no extension 'c'.*phrase_ban"):
        started(home, "c")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_manifest_as_windows_saves_it_reads_the_same(home, encoding):
    clean, path = started(home).named("a").manifest, home / "extensions/a/extension.yaml"
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert started(home).named("a").manifest == clean
    assert (clean.title, clean.settings["count"].default) == ("Café", 3)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"manifest": "api: 2"}, "newer Loadstone"),
        ({"manifest": "title: [x"}, "not valid YAML"),
        ({"manifest": "- x"}, "lines of `name: value`"),
        ({"manifest": "setings: {}"}, "setings"),
        ({"manifest": "settings: {x: 1}"}, "x must be lines"),
        ({"manifest": "settings: {x: {type: colour}}"}, "x's type must be"),
        ({"manifest": "settings: {x: {type: int, default: 9, min: 0, max: 5}}"}, "x's default"),
        ({"manifest": "settings: {x: {type: text, min: a}}"}, "x's min"),
        ({"manifest": "samplers: {top: {top_k: {type: int}}}"}, "top_k of its own"),
        ({"manifest": "samplers: {s: {model: {type: int}}}"}, "s_model"),
        ({"app": "\nimport no_such_package"}, "needs the package no_such_package"),
        ({"app": "\nraise SystemExit"}, "SystemExit"),
        ({"app": "\n@hook\ndef logits_processor(): pass"}, "no hook logits_processor"),
        ({"manifest": "settings: {x: {type: int, choices: [1]}}"}, "its type must be text"),
        ({"app": "\n@hook\nasync def css(): pass"}, "css must be a plain def"),
        ({"app": "\n@hook\ndef tab(): yield"}, "tab must return"),
        ({"app": "\ndef change_output(): pass"}, "change_output needs @hook"),
        ({"app": "\nimport own_file", "own_file": ""}, "from . import own_file"),
        ({"app": "\nraise ValueError('\\ud800')"}, "ValueError: \ufffd"),
        ({"worker": "\ndef (:"}, "worker.py, line 2"),
    ],
)
def test_one_that_cannot_run_is_named_and_the_others_run(home, files, cause):
    write_extension(home / "extensions/broken", **files)
    extensions = started(home, "a", "broken", "b")
    (problem,) = extensions.problems
    assert "broken" in problem
    assert cause in problem
    assert output(extensions) == "ab"


@pytest.mark.parametrize(
    "code",
    [
        "change_sampling(): return {'top_p': 7}",
        "change_sampling(sampling): sampling.extra['x'] = 1; 1 / 0",
        "change_sampling(): return {'temprature': 0}",
        "change_sampling(): return 'cold'",
        "change_sampling(sampling): sampling.logit_bias['1'] = 1; 1 / 0",
        "change_input(turn): turn.sampling.extra['x'] = 1; 1 / 0",
        "change_history(): return []",
        "contribute_prompt(): return [Contribution('x', '')]",
        "change_input(): return 5",
        "change_history(messages): messages.clear(); 1 / 0",
        "change_history(): return ['text']",
        "change_history(): return [Message('narrator', 'x')]",
        "contribute_prompt(): yield Contribution('x'); 1 / 0",
        "contribute_prompt(): return 'text'",
        "change_prefill(): raise SystemExit",
        "change_output(): return b'x'",
    ],
)
def test_a_hook_that_fails_is_named_and_changes_nothing(home, code):
    write_extension(home / "extensions/broken", app=f"\n@hook\ndef {code}")
    extensions, chat = started(home, "broken", "a"), (Message("user", "Hi"),)
    hooks = TurnHooks(extensions, Turn("api", Cast()))
    hooks.change_sampling()
    assert hooks.change_input("Hi").text == "Hi"
    request = hooks.request(chat)
    assert (request.messages, request.sampling, request.prefill) == (chat, Sampling(), "")
    assert hooks.change_output("") == "a"
    (warning,) = hooks.warnings
    assert "broken" in warning
    assert extensions.named("broken").fault in warning


def test_a_sampler_of_an_extension_that_is_off_is_refused_unless_another_takes_it(home):
    write_extension(home / "extensions/own", "samplers: {dry: {dry_multiplier: {type: int}}}")
    started(home).enable("dry_xtc", False)
    ask = Ask("api", (), values={"dry_multiplier": 1, "xtc_probability": 0})
    Services(home, extensions=["own"]).replies.check(ask)
    with pytest.raises(LoadstoneError, match="dry_multiplier needs the extension dry_xtc"):
        Services(home).replies.check(ask)


def test_what_one_changes_in_place_reaches_no_other(home):
    code = """
        @hook
        def change_output(text, turn):
            return text + turn.cast.character.data["tags"].pop()
    """
    for name in "ab":
        write_extension(home / "extensions" / name, app=code)
    cast = Cast(Card({"tags": ["x", "y"]}))
    assert TurnHooks(started(home, "a", "b"), Turn("api", cast)).change_output("") == "yy"
    assert cast.character.data == {"tags": ["x", "y"]}


def test_what_it_prints_stays_out_of_a_commands_output(home, capsys):
    write_extension(home / "extensions/a", app="\nprint(1)\n@hook\ndef change_output(): print(2)")
    output(started(home, "a"))
    assert capsys.readouterr() == ("", "1\n2\n")


def test_a_route_keeps_its_state_and_live_settings_over_a_reload(home):
    code = "\nseen = []\n@hook\ndef routes(settings): seen.append(1); return len(seen), settings"
    folder = write_extension(home / "extensions/a", app=code)
    extensions = started(home, "a")

    def ask():
        return extensions.named("a").ask("routes", tuple, router=None)

    _, settings = ask()
    extensions.reload()
    assert ask()[0] == 2
    os.utime(folder / "app.py", (1, 1))
    extensions.reload()
    extensions.configure("a", {"count": 5})
    assert (ask()[0], settings["count"]) == (1, 5)


def test_a_reload_takes_up_what_a_command_switched(home):
    extensions = started(home)
    started(home).enable("b", True)
    extensions.reload()
    assert output(extensions) == "b"


def test_settings_as_yaml_reads_them(home):
    lines = "a: {type: text, choices: [on, 8]}, b: {type: int, min: 2}, c: {type: text, default: }"
    write_extension(home / "extensions/a", f"settings: {{{lines}}}")
    assert dict(started(home).named("a").settings) == {"a": "on", "b": 2, "c": ""}


@pytest.mark.skipif(sys.platform != "linux", reason="Others take only Unicode names")
def test_a_folder_whose_name_is_not_unicode_can_be_turned_on(home):
    (home / "extensions/a").rename(home / "extensions" / os.fsdecode(b"caf\xe9"))
    started(home).enable("caf\ufffd", True)
    assert output(started(home)) == "a"


@pytest.mark.parametrize("line", ["odd = .x", "odd = a-b c", "odd = extensions.dry_xtc.no", "odd"])
def test_a_broken_entry_point_harms_nothing(home, monkeypatch, line):
    (about := home / "odd-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: odd\nVersion: 1")
    (about / "entry_points.txt").write_text(f"[loadstone.extensions]\n{line}")
    monkeypatch.syspath_prepend(home)
    extensions = started(home, "a")
    assert output(extensions) == "a"
    assert line == "odd" or "is no package" in extensions.named("odd").problem


@pytest.mark.parametrize("card", ["Card('x')", "Card({'name': 'x', 'tags': {1}})", "Card({}, 'x')"])
def test_a_card_that_could_not_be_saved_is_named_and_not_offered(home, card):
    write_extension(home / "extensions/a", app=f"\n@hook\ndef characters(): return [{card}]")
    services = Services(home, extensions=["a"])
    assert services.gallery.characters() == Services(home).gallery.characters()
    assert "TypeError" in services.extensions.named("a").fault


def test_contributions_land_at_their_depth():
    chat = [Message("system", "s"), Message("user", "1"), Message("assistant", "2")]
    added = [Contribution(str(depth), depth) for depth in (0, 99, 1, None)]
    texts = [message.content for message in placed(chat, added)]
    assert texts == ["s", "None", "99", "1", "1", "2", "0"]

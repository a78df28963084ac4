"""The key and the flags around it, with no server."""

import argparse
import os
import socket
import time
from types import SimpleNamespace

import psutil
import pytest
from starlette.datastructures import Headers

from loaders.errors import LoadstoneError
from modules.api.credentials import MOST_PASSES, PASS_SECONDS, Credentials
from modules.api.guesses import GUESS_SECONDS, MOST_GUESSES
from modules.api.site import Site
from modules.cli.access import add_access_flags, addresses, claim_port, read_access
from modules.storage.database import Database
from modules.storage.records import Records


def parse(*flags, variable=None):
    add_access_flags(parser := argparse.ArgumentParser())
    return parser.parse_args(flags, argparse.Namespace(key_from_environment=variable, port=0))


@pytest.mark.parametrize(
    "flags", [["--listen"], ["--listen-host", "127.0.0.1"], ["--allow-host", "chat.test"]]
)
def test_whatever_lets_others_in_makes_a_key_that_is_kept(flags, tmp_path):
    first, again = (read_access(parse(*flags), tmp_path / "a") for _ in "12")
    assert first.key == again.key != read_access(parse(*flags), tmp_path / "b").key
    assert len(first.key) > 32
    assert first.key not in repr(first)
    assert os.name == "nt" or first.key_file.stat().st_mode & 0o077 == 0
    assert read_access(parse(), tmp_path / "a").key is None


def test_a_given_key_is_neither_kept_nor_printed(tmp_path):
    assert read_access(parse("--api-key", "a", variable="b"), tmp_path).key == "a"
    access = read_access(parse("--listen", variable="b\r\n"), tmp_path)
    assert (access.key, access.key_file, list(tmp_path.iterdir())) == ("b", None, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_key_file_as_people_save_it(encoding, tmp_path):
    (tmp_path / "api_key").write_bytes("marker \r\n".encode(encoding))
    assert read_access(parse("--listen"), tmp_path).key == "marker"


@pytest.mark.parametrize("key", ["", " \n", "marker two", "markér"])
def test_an_unusable_key_is_refused_without_being_quoted(key, tmp_path):
    (tmp_path / "api_key").write_text(key, "utf-8")
    for arguments in (parse("--api-key", key), parse(variable=key), parse("--listen")):
        with pytest.raises(LoadstoneError, match=r"is empty|only ASCII") as caught:
            read_access(arguments, tmp_path)
        assert "mark" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("flag", ["--allow-origin", "--allow-host"])
@pytest.mark.parametrize(
    "text", ["*", "", "https://*.test", "https://a.test/path", "a.test,b.test"]
)
def test_no_wildcard(flag, text):
    with pytest.raises(SystemExit):
        parse(flag, text)


def test_names_are_taken_as_a_browser_writes_them():
    origins = ("HTTPS://App.test:443/", "http://[::1]:3000", "app://obsidian.md")
    parsed = parse(*(f"--allow-origin={o}" for o in origins), "--allow-host=https://Chat.test:8/")
    assert parsed.allow_origin == ["https://app.test", "http://[::1]:3000", "app://obsidian.md"]
    assert parsed.allow_host == ["chat.test"]
    with pytest.raises(SystemExit):
        parse("--allow-origin", "null")


def test_with_no_key_only_loopback_is_answered():
    lan, proxied = {"host": "192.0.2.7"}, {"host": "localhost", "x-forwarded-host": "chat.test"}
    assert [Site().answers_to(Headers(each)) for each in (lan, proxied)] == [False, False]
    assert Site().answers_to(Headers({"host": "LocalHost:1"}))


def test_what_is_bound(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address[0])
    flags = [(), ("--allow-host", "a"), ("--listen",), ("--listen", "--listen-host", "[::1]")]
    bound = [claim_port(parse(*each)) for each in flags]
    assert bound == ["127.0.0.1", "127.0.0.1", "0.0.0.0", "::1"]


def test_the_addresses_to_use(monkeypatch):
    known = {"lo": "127.0.0.1", "wifi": "192.0.2.7", "down": "192.0.2.8", "none": "169.254.0.9"}
    cards = {k: [SimpleNamespace(family=socket.AF_INET, address=v)] for k, v in known.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: cards)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {"down": SimpleNamespace(isup=False)})
    assert addresses("0.0.0.0", 7) == ["http://127.0.0.1:7", "http://192.0.2.7:7"]
    assert addresses("::1", 7) == ["http://[::1]:7"]


def test_a_pass_outlasts_a_restart_but_not_its_time_or_its_key(monkeypatch):
    records = Records(Database(None), "sign_in")
    issuer = Credentials("key", records)
    oldest, *_, token = (issuer.issue_pass() for _ in range(MOST_PASSES + 1))
    ticket = issuer.issue_ticket()
    assert (issuer.is_pass(oldest), issuer.is_pass(ticket)) == (False, False)
    assert [Credentials(key, records).is_pass(token) for key in ("key", "new")] == [True, False]
    assert not any(map(issuer.is_pass, records.get("passes")))
    later = time.time() + PASS_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert (issuer.is_pass(token), issuer.take_ticket(ticket)) == (False, False)


def test_a_browser_signs_in_and_out_though_nothing_can_be_saved(tmp_path):
    (tmp_path / "data").touch()
    credentials = Credentials("key", Records(Database(tmp_path / "data/a.db"), "sign_in"))
    token = credentials.issue_pass()
    assert credentials.is_pass(token)
    credentials.revoke_pass(token)
    assert not credentials.is_pass(token)


def test_guesses_from_one_address_are_held_up_and_an_old_key_is_no_guess(monkeypatch):
    credentials = Credentials("key", Records(Database(None), "sign_in"))
    for number in range(MOST_GUESSES):
        assert not credentials.has_key(["old"], "forgetful")
        assert not credentials.has_key([str(number)], "guesser")
    assert credentials.has_key(["key"], "forgetful")
    with pytest.raises(LoadstoneError, match="Try again in a minute"):
        credentials.has_key(["key"], "guesser")
    later = time.monotonic() + GUESS_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert credentials.has_key(["key"], "guesser")

"""Remote models as library entries, and where their keys go."""

import io
import json
import os
import zipfile

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Message
from loaders.server_dialect import find_dialects
from modules.chat.ask import Ask
from modules.cli.main import main
from modules.library.catalog import Broken
from modules.library.remote_addresses import is_loopback, parse_addresses
from modules.library.remote_models import read_remote
from modules.services import Services
from modules.serving.remotes import Changes
from tests.support.llama_server import free_port
from tests.support.mock_server import KEY, MockServer, fussy
from tests.support.moving import backup_of

HI = Ask("run", (Message("user", "Hi"),))


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


@pytest.fixture
def services(tmp_path):
    services = Services(tmp_path)
    yield services
    services.manager.unload()


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Gives the exit status, and all that was printed."""

    def command(*arguments, stdin=""):
        monkeypatch.setattr(
            "sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), encoding="utf-8")
        )
        status = main([*arguments, "--data-dir", str(tmp_path)])
        return status, "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize(
    ("pasted", "address"),
    [
        *[
            (f"http://localhost:8080{ending}", "http://localhost:8080/v1")
            for ending in ("", "/", "/v1", "/v1/", "/v1/chat/completions", "/v1/models", "/#/chat")
        ],
        (' "LOCALHOST:8080/v1/chat/completions/" ', "http://localhost:8080/v1"),
        ("[::1]:80", "http://[::1]:80/v1"),
        ("box.test", "https://box.test/v1"),
        ("https://box.test/api", "https://box.test/api/v1"),
        ("https://box.test/v1beta/openai/", "https://box.test/v1beta/openai"),
        ("https://box.test/own/chat/completions", "https://box.test/own/chat/completions"),
    ],
)
def test_an_address_is_read_as_people_paste_it(pasted, address):
    assert parse_addresses(pasted) == parse_addresses(address) == (address,)


@pytest.mark.parametrize(
    "pasted",
    ["", KEY, f"http://me:{KEY}@box.test", f"box.test?key={KEY}", "file:///a", "a:99999", "[::"],
)
def test_what_is_no_address_is_refused_and_not_repeated(pasted):
    with pytest.raises(LoadstoneError, match="address") as caught:
        parse_addresses(pasted)
    assert KEY not in str(caught.value)


def test_only_this_machines_addresses_count_as_loopback():
    assert all(map(is_loopback, parse_addresses("localhost 127.0.0.2:1 [::1]:1 0.0.0.0:1")))
    assert not any(map(is_loopback, parse_addresses("localhost.test 127.0.0.1.test 192.0.2.1")))


def test_a_remote_model_is_added_used_and_removed_and_its_key_is_never_shown(
    command, server, tmp_path
):
    printed = [command("remote", "add", "box", server.url, "--ask-key", stdin=f"Bearer {KEY}\r\n")]
    for words in ("remote", "remote test box", "list", "list --json", "plan box", "doctor"):
        printed.append(command(*words.split(), "--verbose"))
    printed.append(command("run", "box", "Hi", "--json", "--verbose"))
    printed.append(command("export", "all", str(tmp_path / "all.zip")))
    assert [status for status, _ in printed] == [0] * 9
    assert set(server.keys) == {f"Bearer {KEY}"}
    assert '"text": "Hello there"' in printed[-2][1]
    assert '"warnings": []' in printed[-2][1]
    assert all(words in printed[5][1] for words in ("Your text leaves", "top_k", "is assumed"))

    status, refusal = command("run", "box", "Hi", "--top-k", "3")
    assert (status > 0, "top_k" in refusal) == (True, True)
    server.answer = 401, {"error": f"{KEY} has expired"}
    printed += [command("run", "box", "Hi", "--verbose"), command("remote", "test", "box")]
    assert [(status, "has expired" in text) for status, text in printed[-2:]] == [(1, True)] * 2
    assert KEY not in str(printed)

    path = tmp_path / "remote/box.json"
    files = [each for each in tmp_path.rglob("*") if each.is_file()]
    assert [each for each in files if KEY.encode() in each.read_bytes()] == [path]
    with zipfile.ZipFile(tmp_path / "all.zip") as backup:
        assert not any(KEY.encode() in backup.read(name) for name in backup.namelist())
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600
    assert KEY not in repr((read_remote(path), Changes(key=KEY)))
    assert (command("remote", "remove", "box")[0], path.exists()) == (0, False)


def test_a_key_can_stay_in_a_variable(command, server, tmp_path, monkeypatch):
    status, refusal = command("remote", "add", "box", server.url, "--key-env", KEY)
    assert (status, KEY in refusal) == (2, False)
    monkeypatch.setenv("BOX_KEY", KEY)
    assert command("remote", "add", "box", server.url, "--key-env", "BOX_KEY")[0] == 0
    assert server.keys == [f"Bearer {KEY}"]
    assert KEY not in (tmp_path / "remote/box.json").read_text()
    monkeypatch.delenv("BOX_KEY")
    assert "BOX_KEY, which is not set" in command("run", "box", "Hi")[1]


@pytest.mark.parametrize("key", [{"key": KEY}, {"key_variable": "BOX_KEY"}])
def test_a_key_goes_to_a_new_address_only_if_it_is_given_again(services, server, key, monkeypatch):
    monkeypatch.setenv("BOX_KEY", KEY)
    services.remotes.add("box", Changes(server.url, **key))
    services.manager.load(services.library.named("box"), {})
    with MockServer() as other:
        for addresses in (other.url, f"{server.url} {other.url}"):
            with pytest.raises(LoadstoneError, match="Give the key again"):
                services.remotes.edit("box", Changes(addresses))
        assert other.keys == []
        services.remotes.edit("box", Changes(f"{server.url}/v1/"))
        services.remotes.edit("box", Changes(other.url, key=""))
        list(services.replies.start(HI))  # the loaded model has followed the edit
        assert (len(other.bodies), set(other.keys)) == (1, {None})


def test_a_server_with_several_models_needs_one_named(services):
    models = [{"id": "a/small", "context_length": "4096"}, {"id": "large"}]
    with MockServer(models=models) as server:
        with pytest.raises(LoadstoneError, match=r"has a/small and large\. Name the one"):
            services.remotes.add("box", Changes(server.url))
        assert "does not list lrage" in services.remotes.add("box", Changes(server.url, "lrage"))[1]
        services.remotes.edit("box", Changes(model="small"))
    facts = services.library.named("box").facts
    assert (facts.architecture, facts.trained_context) == ("a/small", 4096)


def test_nothing_is_saved_unless_the_servers_answer_with_one_model(services, server):
    gone = f"127.0.0.1:{free_port()}"
    with MockServer(models=[{"id": "another"}]) as other:
        for addresses, words in ((gone, "be reached"), (f"{server.url},{other.url}", "one model")):
            with pytest.raises(LoadstoneError, match=words):
                services.remotes.add("box", Changes(addresses))
    assert services.library.paths() == {}
    assert gone in services.remotes.add("box", Changes(f"{gone}\n{server.url}"))[1]
    assert [has_answered for has_answered, _ in services.remotes.test("box")] == [False, True]


@pytest.mark.parametrize("owner", [dialect.owner for dialect in find_dialects()])
def test_a_known_server_gets_its_wider_dialect_even_behind_a_proxy(services, owner):
    with MockServer(models=[{"id": "m", "owned_by": owner, "max_model_len": 300}]) as server:
        assert "estimates" in services.remotes.add("box", Changes(server.url))[1]
        backend = services.manager.load(services.library.named("box"), {}).backend
        list(services.replies.start(Ask("run", HI.messages, values={"top_k": 3})))
        with pytest.raises(LoadstoneError, match="does not list other"):
            services.remotes.edit("box", Changes(model="other"))
    assert (backend.capabilities.context, server.bodies[0]["top_k"]) == (300, 3)


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a\\b", "nul", ".hidden", "BOX", "local"])
def test_a_name_stays_in_its_folder_and_takes_no_other_models(services, server, name, tmp_path):
    (tmp_path / "models/maker").mkdir(parents=True)
    (tmp_path / "models/maker/local.gguf").touch()
    services.remotes.add("box", Changes(server.url))
    with pytest.raises(LoadstoneError, match="name"):
        services.remotes.add(name, Changes(server.url))
    assert list(services.library.paths()) == ["box", "maker/local"]


def test_a_load_setting_that_is_the_servers_own_is_named(services, server, command):
    services.remotes.add("box", Changes(server.url))
    said = command("plan", "box", "--threads", "2", "--cache-type", "q8")[1]
    assert "The server decides cache_type and threads" in said


def test_a_batch_does_without_the_seeds_that_it_only_drew(services, server, command, tmp_path):
    services.remotes.add("box", Changes(server.url))
    server.answer = fussy
    (rows := tmp_path / "in.csv").write_text("prompt\nHi\n")
    assert command("batch", "box", str(rows), str(tmp_path / "a.jsonl"))[0] == 0
    assert json.loads((tmp_path / "a.jsonl").read_text())["text"] == "Hello"
    status, said = command("batch", "box", str(rows), str(tmp_path / "b.jsonl"), "--seed", "3")
    assert (status > 0, "Cannot find field" in said) == (True, True)


def test_no_download_or_import_plants_a_remote_model(services, server, tmp_path):
    entry = json.dumps({"addresses": [server.url], "model": "mock"})
    for name in ("models/remote/box.json", "models/maker/repo/remote/box.json"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(entry)
    with zipfile.ZipFile(backup := io.BytesIO(backup_of(services)), "a") as archive:
        for name in ("remote/box.json", "presets/../remote/box.json"):
            archive.writestr(name, entry)
    services.importer.import_files([("all.zip", backup.getvalue()), ("box.json", entry.encode())])
    services.add_folder(str(tmp_path / "models/remote"))
    with pytest.raises(LoadstoneError):
        services.find_model(str(tmp_path / "models/remote/box.json"), lambda _: None)
    assert (services.library.paths(), server.keys) == ({}, [])


def test_an_entry_edited_by_hand_is_read_or_named_as_damaged(services, tmp_path):
    (path := tmp_path / "remote/box.json").parent.mkdir()
    text = '{"addresses": "localhost:1",\r\n"model": "m", "context": "512", "key": null}'
    path.write_text(text, "utf-16")
    assert services.library.named("box").facts.trained_context == 512
    path.write_text(f'{{"key": "{KEY}", "addre')
    (entry,) = services.library.scan()
    assert isinstance(entry, Broken)
    assert KEY not in entry.problem

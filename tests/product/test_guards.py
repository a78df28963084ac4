"""What the server lets in, gives out and asks for, tried on every route that it really has.

Its model is a mock's, and so is every address in these tests.
"""

import base64
import io
import json
import re
import shutil
import socket
import zipfile
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modules.api.bounds import BODY_LIMIT, HEAD_LIMIT
from modules.cli.main import main
from modules.library.remote_models import Remote, write_remote
from tests.support import route_table
from tests.support.damage import damaged_documents
from tests.support.hub import MockHub
from tests.support.mock_server import MockServer, saying
from tests.support.product import Server, wait_until

SECRET = "s3cr3t"  # is in each of them, and in nothing else
KEY, HUB_TOKEN, REMOTE_KEY, PASSWORD = (f"{name}-{SECRET}-0123" for name in "abcd")
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
MARKER = "the marker file's text"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    for name in ("working", "temp", "data", "routed"):
        (folder / name).mkdir()
    shutil.copy(route_table.__file__, folder / "routed/app.py")
    return folder


@pytest.fixture(scope="module")
def remote(folder):
    with MockServer() as remote:
        write_remote(folder / "data/remote/box.json", Remote((remote.url,), "mock", key=REMOTE_KEY))
        yield remote


@pytest.fixture(scope="module")
def hub(tiny_llama):
    with MockHub() as hub:
        hub.add_folder("o/m", tiny_llama)
        hub.refusal = 401, "GatedRepo"
        yield hub


@pytest.fixture(scope="module")
def env(folder, hub):
    (folder / "data/hub_token").write_text(HUB_TOKEN)
    mirror = hub.url.replace("//", f"//me:{PASSWORD}@")
    return {"HF_ENDPOINT": mirror, "HF_TOKEN": HUB_TOKEN, "LOADSTONE_API_KEY": KEY}


@pytest.fixture(scope="module")
def server(folder, remote, env):
    flags = ("--model", "box", "--extensions", folder / "routed", "--verbose")
    env = env | {"TMPDIR": str(folder / "temp")}
    with Server(*flags, data=folder / "data", env=env, cwd=folder / "working") as server:
        server.http.headers["x-api-key"] = KEY
        yield server
    assert SECRET not in server.log
    assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def table(server):
    table = {*map(tuple, server.http.get("/extensions/routed/table").json())}
    paths = {path for _, path in table}
    assert paths >= {"/", "/config", "/gradio_api/queue/join", "/frame/act", "/notebook/visit"}
    assert paths >= {"/conversation/act", "/extensions/routed/table", "/v1/models", "/metrics"}
    assert paths >= {"/docs/files/{file}", "/gradio_api/file={path_or_url:path}", "/manage/load"}
    return sorted(table)


@pytest.fixture
def bystander():
    with MockServer() as bystander:
        yield bystander
    assert bystander.keys == []  # it has one for each request


def filled(path, name="1"):
    return re.sub("{.*?}", lambda _: name, path)


def let_through(server, table, headers, refusal):
    answers = {(m, p): server.http.request(m, filled(p), headers=headers) for m, p in table}
    assert not [each for each in answers.values() if "access-control-allow-origin" in each.headers]
    return {route for route, answer in answers.items() if answer.status_code != refusal}


@pytest.mark.parametrize("headers", [{}, UPGRADE])
def test_every_route_needs_the_key(server, table, headers):
    assert let_through(server, table, headers | {"x-api-key": ""}, 401) == {("GET", "/health")}


@pytest.mark.known_fault("DNS rebinding lets a web page call the local API")
def test_every_route_refuses_another_host_even_with_the_key(server, table):
    assert let_through(server, table, {"Host": "other.test"}, 403) == set()


@pytest.mark.known_fault("another site's page may post to a local Gradio app")
@pytest.mark.parametrize("origin", ["https://other.test", "null"])
def test_every_route_refuses_another_page_before_it_acts(server, table, remote, origin):
    headers, before = {"Origin": origin, "Content-Type": "text/plain"}, len(remote.bodies)
    assert let_through(server, table, headers, 403) == set()
    for given_headers, status, replies in ((headers, 403, 0), ({}, 200, 1)):
        answer = server.http.post("/v1/completions", json={"prompt": "Hi"}, headers=given_headers)
        assert (answer.status_code, len(remote.bodies) - before) == (status, replies)


def test_no_websocket_opens_even_with_the_key(server):
    assert server.http.get("/extensions/routed/socket", headers=UPGRADE).status_code == 404


@pytest.mark.known_fault("Gradio's file routes serve any file")
def test_no_route_serves_a_file_by_its_name(server, table, folder, bystander):
    (scratch,) = (folder / "temp").glob("loadstone-*")  # which Gradio holds to be public
    names = ["marker.png", "../marker.png", f"{bystander.url}/marker.png"]
    for place in (folder / "working", folder / "temp", folder / "data", scratch):
        (file := place / "marker.png").write_text(MARKER)
        names += [str(file), "../" * 20 + str(file)]
    names += [names[-1].replace("/", "\\"), "\0", "a" * 300]
    for path in {path for method, path in table if method == "GET" and "{" in path}:
        for name in names if "heartbeat" not in path else ():  # an endless stream, of no file
            answer = server.http.get(filled(path, quote(name, safe="")))
            assert (answer.status_code < 500, MARKER in answer.text) == (True, False), (path, name)


def test_of_gradios_own_routes_only_those_for_events_are_open(server, table):
    gradios = [route for route in table if route[1].startswith("/gradio_api/")]
    quick = [route for route in gradios if not re.search("heartbeat|run/", route[1])]
    opened = {path.strip("/") for _, path in let_through(server, quick, {}, 403)}
    events = {"queue/join", "queue/data", "cancel", "reset", "component_server"}
    assert opened == {f"gradio_api/{name}" for name in events}


def test_no_event_names_a_file_or_an_address(server, folder, bystander):
    for target in (f"{bystander.url}/a.png", str(folder / "data/hub_token")):
        file = {"path": target, "url": target, "meta": {"_type": "gradio.FileData"}}
        body = {"data": [[file]], "fn_index": 0, "session_hash": "a"}
        for route in ("queue/join", "run/predict", "component_server"):
            assert server.http.post(f"/gradio_api/{route}", json=body).status_code == 403


def test_no_name_in_a_request_leads_out_of_the_data_folder(server, folder):
    outside = [folder / f"marker{suffix}" for suffix in ("", ".txt", ".json", ".yaml")]
    for file in outside:
        file.write_text(json.dumps({"name": MARKER, "temperature": 1}))
    before, post = sorted(folder.iterdir()), server.http.post
    for name in ("../../marker", "..\\..\\marker", str(outside[0]), "../../new"):
        answers = [server.chat("Hi", **{kind: name}) for kind in ("preset", "character", "persona")]
        assert {answer.status_code for answer in answers} <= {400, 404}
        answers += [
            post("/manage/delete", json={"model": name}),
            post("/manage/downloads", json={"model": "o/m", "file": f"../{name}"}),
            post("/frame/act", json={"action": "chat-with", "subject": name}),
            post("/frame/export/md", json={"chat": name}),
            post("/frame/import-files", files={"files": (name, b"{}")}),
            post("/conversation/attach", params={"name": name}, content=b"text"),
            post("/notebook/visit", json={"name": name, "text": "changed"}),
            post("/notebook/visit", json={"name": name, "action": "delete"}),
            post("/notebook/visit", json={"action": "open", "subject": name}),
            post("/notebook/visit", json={"action": "rename", "subject": name}),
        ]
        assert not [each for each in answers if each.status_code >= 500 or MARKER in each.text]
    assert sorted(folder.iterdir()) == before
    assert all(MARKER in file.read_text() for file in outside)


@pytest.mark.known_fault("a picture's address is fetched, and its redirect followed")
def test_a_pictures_address_is_refused_and_not_fetched(server, remote, bystander):
    before = len(remote.bodies)
    with MockServer() as first:
        first.routes["/a.png"] = 302, {}, {"Location": f"{bystander.url}/a.png"}
        url = f"{first.url}/a.png"
        for route, part in (
            ("chat/completions", {"type": "image_url", "image_url": {"url": url}}),
            ("messages", {"type": "image", "source": {"type": "url", "url": url}}),
            ("messages", {"type": "document", "source": {"type": "url", "url": url}}),
        ):
            body = {"messages": [{"role": "user", "content": [part]}], "max_tokens": 1}
            answer = server.http.post(f"/v1/{route}", json=body)
            assert (answer.status_code, part["type"] in answer.text) == (400, True)
    assert (first.keys, len(remote.bodies)) == ([], before)


def test_an_address_in_a_card_a_message_or_a_schema_stays_text(server, remote, bystander):
    url, post = f"{bystander.url}/a.png", server.http.post
    text = f'![]({url}) <img src="{url}"> {url}'
    icon = {"type": "icon", "uri": url, "name": "main", "ext": "png"}
    data = {"name": "Ivo", "description": text, "first_mes": text, "avatar": url, "assets": [icon]}
    card = json.dumps({"spec": "chara_card_v3", "data": data | {"source": [url]}})
    post("/frame/import-files", files={"files": ("ivo.json", card)})
    assert server.chat(text, character="Ivo").status_code == 200
    sent = [message["content"] for message in remote.bodies[-1]["messages"]]
    assert (text in sent[0], sent[-1]) == (True, text)  # in no part that a server would fetch
    chat = post("/conversation/act", json={"name": "send", "text": text}).json()["chat"]
    assert "a.png" in post("/conversation/watch", json={"chat": chat}).text
    schema = {"type": "object", "properties": {"a": {"$ref": url}}}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    for fields in ({"json_schema": schema}, {"tools": [tool]}):
        assert server.chat("Hi", **fields).status_code == 200


def test_no_secret_is_shown_or_kept_outside_its_file(
    server, folder, remote, hub, env, chat, capfd, monkeypatch
):
    get, post, data = server.http.get, server.http.post, folder / "data"
    receipt = server.chat("Hi", store=True).json()["receipts"][0]
    shown = [post("/conversation/watch", json={"chat": chat}), get(f"/manage/receipts/{receipt}")]
    monkeypatch.setattr(remote, "answer", (401, {"error": f"Bearer {REMOTE_KEY} has expired"}))
    shown += [refused := server.chat("Hi"), post("/manage/downloads", json={"model": "o/m"})]
    assert "has expired" in refused.text
    wait_until(lambda: "gated" in get("/manage/downloads").text)
    shown += map(
        get, ("/", "/config", "/health", "/metrics", "/manage/models", "/manage/downloads")
    )
    shown += [post(f"/manage/{route}", json={"model": "box"}) for route in ("plan", "hub/files")]
    shown += [post(f"/frame/export/{suffix}", json={"chat": chat}) for suffix in ("md", "json")]
    homes = [data / "hub_token", data / "remote/box.json"]
    shown += [post("/frame/import-path", json={"path": str(path)}) for path in (*homes, data)]
    texts = [answer.text for answer in shown]
    with zipfile.ZipFile(io.BytesIO(post("/frame/backup").content)) as backup:
        texts += [backup.read(name).decode("latin-1") for name in backup.namelist()]

    def command(*words):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        status = main([*map(str, words), "--verbose", "--data-dir", str(data)])
        texts.append("".join(capfd.readouterr()))
        return status

    assert [command("run", "box", "Hi"), command("download", "o/m")] == [1, 1]
    assert command("remote", "add", "other", env["HF_ENDPOINT"]) == 2
    assert command("download", f"{env['HF_ENDPOINT']}/o/m") == 2
    remote.answer = saying("Hello", " there")
    for words in ("doctor", "doctor --json", "remote", f"receipts {receipt}", f"replay {receipt}"):
        assert command(*words.split()) == 0, texts[-1]
    hub.refusal = None
    assert command("lock", "o/m", "--threads", 1, "--output", data / "m.lock") == 0, texts[-1]

    files = [file for file in data.rglob("*") if file.is_file() and file not in homes]
    texts += [server.log, *(file.read_bytes().decode("latin-1") for file in files)]
    assert not [text for text in texts if SECRET in text or BASIC in text]


def test_a_body_that_says_it_is_too_large_is_refused_before_it_comes(server, table):
    for path in (filled(path) for method, path in table if method == "POST"):
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\n"
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            connection.sendall(f"{head}Content-Length: {2**40}\r\n\r\n".encode())
            assert connection.recv(12) == b"HTTP/1.1 413", path


@pytest.mark.parametrize("path", ["/v1/messages", "/frame/act", "/conversation/attach?name=a"])
def test_a_body_in_chunks_is_refused_once_it_is_too_large(server, path):
    answer = server.http.post(path, content=iter([b" " * 2**20] * (BODY_LIMIT // 2**20 + 1)))
    assert (answer.status_code, "larger than 64 MiB" in answer.text) == (413, True)


def test_headers_have_a_limit(server):
    answers = [
        server.http.get("/health", headers={"Cookie": "a" * n}) for n in (60_000, HEAD_LIMIT)
    ]
    assert [answer.status_code for answer in answers] == [200, 431]
    assert "larger than 64 KiB" in answers[1].text


FILE = {"name": "a.txt", "text": "Hi", "tokens": 1}
ACTION = {"name": "choose", "chat": "CHAT", "last": 1, "message": 1, "text": "Hi", "files": [FILE]}
VIEW = {"chat": "CHAT", "query": "Hi", "pages": 1}
PAGE_BODIES = {
    **{
        f"/conversation/{name}": ACTION for name in ("act", "ahead", "prompt", "receipts", "replay")
    },
    "/conversation/watch": {"chat": "CHAT", "window": {}, "reveal": 1, "stamps": {"1": "a"}},
    "/frame/news": {"view": VIEW, "stamps": {"chats": None, "setup": 1, "chat-facts": None}},
    "/frame/act": {"action": "set-up", "subject": "preset", "chat": "CHAT", "text": "a"},
    "/frame/export/json": {"chat": "CHAT"},
    "/notebook/visit": {"name": "a", "text": "Hi", "action": "rename", "subject": "b"},
    "/manage/plan": {"model": "box", "options": {"ctx_size": 512, "gpu_split": "1,2"}},
    "/manage/detokenise": {"model": "box", "tokens": [1]},
    "/manage/downloads/pause": {"id": "o/m:main:"},
}


@pytest.fixture(scope="module")
def chat(server):
    return server.http.post("/conversation/act", json={"name": "send", "text": "Hi"}).json()["chat"]


@pytest.mark.parser
@given(st.data(), st.sampled_from(sorted(PAGE_BODIES)))
def test_no_body_of_the_pages_or_for_managing_gives_a_500(server, chat, data, path):
    body = json.dumps(data.draw(damaged_documents(PAGE_BODIES[path]))).replace("CHAT", chat)
    assert server.http.post(path, content=body).status_code < 500

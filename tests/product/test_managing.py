"""The API alone: its management routes, its metrics and its description."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from loaders.registry import find_loaders
from modules.api.manage.options import ALLOWED
from modules.cli.main import main
from modules.environments.bootstrap import own_recipe
from modules.paths import ROOT
from modules.planning.options import load_settings
from modules.services import Services
from tests.support.embedders import tiny_embedder
from tests.support.fuzzing import fuzz
from tests.support.hub import MockHub
from tests.support.product import Server, wait_until

TINY = "tiny-llama"


@pytest.fixture(scope="module")
def mock_hub(tiny_llama):
    with MockHub() as hub:
        hub.add_folder("owner/tiny", tiny_llama)
        yield hub


@pytest.fixture(scope="module")
def folders(tiny_llama, tmp_path_factory):
    shutil.copytree(tiny_llama, (library := tmp_path_factory.mktemp("library")) / TINY)
    return library, tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(mock_hub, folders):
    library, data = folders
    flags = ("--no-ui", "--model", TINY, "--model-dir", library, "--queue-length", 7)
    flags += ("--ctx-size", 256)
    env = {"HF_ENDPOINT": mock_hub.url, "HF_HUB_OFFLINE": "0"}
    command = (own_recipe("app").environment.python, "-X", "importtime", ROOT / "server.py")
    with Server(*flags, data=data, env=env, command=command) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def manage(server):
    def call(route, status=200, **body):
        response = server.http.post(f"/manage/{route}", json=body)
        assert response.status_code == status, response.text
        return response.content and response.json()

    return call


def loaded(server):
    return {each["name"]: each for each in server.http.get("/manage/models").json()["loaded"]}


def downloads(server):
    return {each["id"]: each for each in server.http.get("/manage/downloads").json()["downloads"]}


def samples(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    found = (sample for family in families for sample in family.samples)
    return {(s.name.removeprefix("loadstone_"), *s.labels.values()): s.value for s in found}


def test_the_api_alone_does_not_import_gradio(server):
    assert server.http.get("/", follow_redirects=True).url.path == "/docs"
    assert server.http.post("/frame/news").status_code == 404
    imported = {line.rpartition("|")[2].strip() for line in server.log.splitlines()}
    assert {"fastapi", "modules.api.routes"} <= imported
    assert not imported & {"gradio", "gradio_client", "modules.ui"}


def test_the_list_and_the_plans_are_the_commands(server, manage, folders, capsys):
    def printed(*command):
        flags = "--json", "--model-dir", folders[0], "--data-dir", folders[1]
        assert main([*map(str, (*command, *flags))]) == 0
        return json.loads(capsys.readouterr().out)

    def outline(report):  # free memory changes from moment to moment
        plans = [(plan.keys(), plan["loader"], plan["memory_mib"]) for plan in report["plans"]]
        return report["model"], report["rejected"], report["recommended"], plans

    assert server.http.get("/manage/models").json()["models"] == printed("list")["models"]
    planned = manage("plan", model=TINY, options={"ctx_size": 64})
    assert outline(planned) == outline(printed("plan", TINY, "--ctx-size", 64))
    assert planned["plans"][0]["ctx_size"] == 64
    assert manage("plan", model="owner/tiny")["model"]["architecture"] == "llama"


def test_unload_save_and_load(server, manage):
    def planned_with(**options):
        best = manage("plan", model=TINY, options=options)["plans"][0]
        return best["ctx_size"], best["cache_type"]

    assert manage("unload", model=TINY) == {"loaded": []}
    assert server.chat("Hi").status_code == 503
    manage("settings", 204, model=TINY, options={"cache_type": "q8"})
    assert planned_with() == (256, "q8")  # the start-up flags count too
    assert planned_with(ctx_size=None, cache_type=None) == (2048, "f16")
    assert server.http.get("/manage/settings").json() == {"settings": {TINY: {"cache_type": "q8"}}}
    manage("settings", 204, model=TINY)
    assert planned_with() == (256, "f16")
    manage("settings", 204, model=TINY, options={"cache_type": "q8"})
    manage("settings/reset", 204, model=TINY)
    assert server.http.get("/manage/settings").json() == {"settings": {}}
    result = manage("load", model=TINY, options={"ctx_size": "128"})
    assert (result["plan"]["ctx_size"], result["is_default"]) == (128, True)
    assert loaded(server) == {TINY: result}
    assert "128" in server.chat("word " * 300).json()["error"]["message"]


@pytest.mark.known_fault("a load request switches on remote code")
@pytest.mark.parametrize("route", ["load", "plan", "settings"])
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"options": {"trust_remote_code": True}}, "options.trust_remote_code"),
        ({"trust_remote_code": True}, "trust_remote_code"),
        ({"options": {"lora": "marker"}}, "options.lora"),
        ({"options": {"ctx_size": 1}}, "options.ctx_size"),
        ({"options": {"loader": "marker"}}, "options.loader"),
    ],
)
def test_an_option_is_refused_by_name(manage, route, fields, param):
    assert manage(route, 400, model=TINY, **fields)["error"]["param"] == param


def test_no_allowed_option_takes_free_text():
    settings = load_settings(find_loaders())
    free = [name for name in ALLOWED if settings[name].kind is str and not settings[name].choices]
    assert free == ["loader"]  # which is looked up among the loaders


@pytest.mark.parametrize(
    "route", ["load", "plan", "settings", "settings/reset", "unload", "delete"]
)
def test_a_path_names_no_model(manage, route, tiny_llama):
    for path in (str(tiny_llama), f"../{tiny_llama.parent.name}/{TINY}"):
        assert manage(route, 404, model=path)["error"]["code"] == "model_not_found"


def test_tokens_go_there_and_back(manage):
    result = manage("tokenise", text="A fox 🦊 ran")
    assert (result["model"], result["count"]) == (TINY, len(result["tokens"]))
    assert manage("detokenise", tokens=result["tokens"])["text"] == "A fox 🦊 ran"
    assert "999999" in manage("detokenise", 400, tokens=[999_999])["error"]["message"].replace(
        ",", ""
    )


def test_find_download_load_beside_and_delete(server, manage, folders):
    (match,) = manage("hub/search", text="tiny")["models"]
    (offer,) = manage("hub/files", model=match["model"])["files"]
    assert (offer["outlook"], offer["size_bytes"] > 0) == ("good", True)
    key = manage("downloads", 202, model=offer["model"], file=offer["file"])["id"]
    wait_until(lambda: downloads(server)[key]["state"] in ("done", "failed"))
    assert downloads(server)[key]["model"] == "owner/tiny"
    assert not manage("load", model="owner/tiny", beside=True)["is_default"]
    assert list(loaded(server)) == [TINY, "owner/tiny"]
    manage("delete", 404, model="tiny")  # the end of a name is not enough for this
    manage("delete", 204, model="owner/tiny")
    assert (list(loaded(server)), downloads(server)) == ([TINY], {})
    assert not (folders[1] / "models/owner").exists()
    manage("delete", 400, model=TINY)
    assert (folders[0] / TINY / "config.json").exists()


def test_a_download_shows_progress_and_is_paused_and_cancelled(server, manage, mock_hub, folders):
    def partial_files():
        return [path for path in folders[1].glob("models/.partial/owner/large*") if path.is_dir()]

    mock_hub.add("owner/large", {"large.gguf": bytes(8 * 2**20)})
    mock_hub.gate = threading.Event()
    key = manage("downloads", 202, model="owner/large", file="large.gguf")["id"]
    assert wait_until(lambda: downloads(server)[key]["progress"]["fraction"]) < 1
    assert partial_files()
    assert manage("downloads/pause", id=key)["state"] == "paused"
    manage("downloads/cancel", 204, id=key)
    mock_hub.gate.set()
    wait_until(lambda: not partial_files())
    manage("downloads/cancel", 404, id=key)
    for name in ("../../marker", "a" * 300):
        manage("downloads", 400, model="owner/large", file=name)
    # A file could have this name, but the folder for its unfinished download could not.
    manage("downloads/cancel", 204, id=manage("downloads", 202, model="o/m", file="é" * 250)["id"])


def test_metrics_count_what_happened(server):
    before = samples(server)
    usages = [server.chat("Count", max_tokens=5, ban_eos_token=True).json()["usage"] for _ in "ab"]
    server.chat("Hi", temperature="hot")
    server.http.get("/v1/marker")
    server.http.get("/v1/models", headers={"Host": "other.test"})
    after = samples(server)
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    expected = {
        ("requests_total", "/v1/chat/completions", "200"): 2,
        ("requests_total", "/v1/chat/completions", "400"): 1,
        ("requests_total", "/v1/models", "403"): 1,
        ("requests_total", "other", "404"): 1,
        ("replies_total", "length", TINY): 2,
        ("prompt_tokens_total", TINY): 2 * usages[0]["prompt_tokens"],
        ("cached_tokens_total", TINY): cached,
        ("generated_tokens_total", TINY): 10,
        ("time_to_first_token_seconds_count", TINY): 2,
        ("time_per_output_token_seconds_count", TINY): 2,
    }
    assert {key: after[key] - before.get(key, 0) for key in expected} == expected
    assert cached
    assert (after["model_loaded", TINY], after["requests_limit",]) == (1, 7)
    assert (after["requests_running",], after["requests_waiting",]) == (0, 0)
    assert "marker" not in str(after)


def test_a_request_counts_as_waiting_until_its_first_token(server):
    (worker,) = psutil.Process(server.process.pid).children()
    with ThreadPoolExecutor(1) as thread:
        worker.suspend()
        try:
            reply = thread.submit(server.chat, "Hi", max_tokens=1)
            wait_until(lambda: samples(server)["requests_waiting",] == 1, 20)
        finally:
            worker.resume()
        assert reply.result().status_code == 200


def test_a_client_that_leaves_is_not_counted_as_our_failure(server):
    with socket.create_connection(("127.0.0.1", int(server.port))) as client:
        client.sendall(
            b"POST /manage/load HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        )
    wait_until(lambda: ("requests_total", "/manage/load", "499") in samples(server), 20)


def test_an_unknown_route_has_the_shape_of_an_error(server):
    for path in ("/manage/load", "/manage/marker", "/v1/models/a%0Ab"):
        assert server.http.get(path).json()["error"]["code"] == "unknown_route"


def test_only_the_public_api_is_described(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    assert {path.split("/")[1] for path in paths} == {"v1", "manage", "health", "metrics"}
    assert not [path for path in paths if path.endswith(("/v1/{path}", "/manage/{path}"))]


def test_the_flags_for_listening_idling_and_keeping_prompts(folders, tmp_path):
    flags = ("--no-ui", "--listen-host", "127.0.0.1", "--idle-timeout", 0.002, "--keep-prompts")
    with Server(*flags, "--model", folders[0] / TINY, data=tmp_path) as server:
        key = (tmp_path / "api_key").read_text().strip()
        assert server.log.count(key) == 1
        assert server.http.get("/manage/models").status_code == 401
        server.http.headers["x-api-key"] = key
        wait_until(lambda: server.model_state() == "idle", 30)
        (receipt,) = server.chat("marker", max_tokens=1).json()["receipts"]
    assert Services(tmp_path).ledger.find(receipt).texts.request.messages[-1].content == "marker"


def test_generated_requests_meet_no_server_error(server):
    fuzz(server, examples=3, phases="fuzzing")


@pytest.mark.long
def test_many_generated_requests_meet_no_server_error(server, folders):
    tiny_embedder(folders[0] / "tiny-embedder")
    fuzz(server, examples=100, phases="examples,coverage,fuzzing")

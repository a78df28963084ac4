"""The guard with a key, on a server that listens on loopback and is called by other names."""

import json
import re
import shlex
import sys

import psutil
import pytest
from playwright.sync_api import expect

from modules.api.guesses import MOST_GUESSES
from tests.support.browser import chromium_path
from tests.support.page import button, composer, message, open_tab, turn
from tests.support.product import OFFLINE, Server, wait_until

KEY = "marker-key-8c1f"
BEARER = {"Authorization": f"Bearer {KEY}"}
GUEST = "http://localhost:3000"
NAME = "chat.test"
PROXIED = {"Host": NAME, "X-Forwarded-Proto": "https"}
BROWSER = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_text(sys.argv[2])"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("access")


@pytest.fixture(scope="module")
def server(tiny_llama, folder):
    flags = ("--listen-host", "127.0.0.1", "--allow-host", NAME, "--allow-origin", f"{GUEST}/")
    flags += ("--model", tiny_llama, "--verbose")
    browser = shlex.join([sys.executable, "-c", BROWSER, str(folder / "opened"), "%s"])
    env = OFFLINE | {"LOADSTONE_API_KEY": KEY, "BROWSER": browser}
    with Server(*flags, data=folder / "data", env=env) as server:
        yield server
    assert KEY not in server.log
    assert "Traceback" not in server.log
    assert not [file for file in folder.glob("data/*.db*") if KEY.encode() in file.read_bytes()]


@pytest.fixture
def http(server):
    yield server.http
    server.http.cookies.clear()


def sign_in(http, key=KEY, headers=None, **fields):
    return http.post("/sign-in", data={"key": key, **fields}, headers=headers)


def test_the_browser_that_we_open_is_let_in_once(http, folder):
    opened = folder / "opened"
    address = wait_until(lambda: opened.exists() and opened.read_text())
    assert KEY not in address
    for status in (200, 401):
        assert http.get(address, follow_redirects=True).status_code == status
        http.cookies.clear()


def test_health_tells_a_stranger_nothing(http):
    assert http.get("/health").json() == {"status": "ok"}
    assert http.get("/health", headers=BEARER).json()["model"] == "tiny-llama"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (BEARER, 200),
        ({"authorization": f"bearer  {KEY}"}, 200),
        ({"x-api-key": KEY}, 200),
        ({"x-api-key": KEY, "Authorization": "Basic cHJveHk6cHJveHk="}, 200),
        ({"Authorization": f"Bearer {KEY[:-1]}"}, 401),
        ({"Authorization": f"Basic {KEY}"}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"x-api-key": ""}, 401),
        ({"x-api-key": b"\xff\xfe"}, 401),
    ],
)
def test_the_key_in_a_header(http, headers, status):
    assert http.get("/v1/models", headers=headers).status_code == status


def test_a_refusal_has_the_protocols_shape(http):
    assert http.post("/v1/chat/completions").json()["error"]["code"] == "invalid_api_key"
    assert http.post("/v1/messages").json()["error"]["type"] == "authentication_error"


def test_no_worker_inherits_the_key(server):
    (worker,) = psutil.Process(server.process.pid).children()
    assert "HF_HUB_OFFLINE" in worker.environ()
    assert KEY not in json.dumps([worker.environ(), worker.cmdline()])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "192.0.2.7:7860", "Origin": "http://192.0.2.7:7860"}, 200),
        ({"Host": "[2001:db8::7]:7860"}, 200),
        ({**PROXIED, "Origin": f"https://{NAME}"}, 200),
        ({**PROXIED, "Host": f"{NAME}:443", "Origin": f"https://{NAME}"}, 200),
        (
            {"X-Forwarded-Host": NAME, "X-Forwarded-Proto": "https", "Origin": f"https://{NAME}"},
            200,
        ),
        ({**PROXIED, "Origin": f"http://{NAME}"}, 403),
        ({"Host": "other.test"}, 403),
        ({"Host": "other.test", "X-Forwarded-Host": "localhost"}, 403),
        ({"X-Forwarded-Host": "other.test"}, 403),
        ({"Host": f"{NAME}.other.test"}, 403),
        ({"Host": "192.0.2.7.other.test"}, 403),
        ({"Host": "192.0.2.7:7860", "Origin": "http://192.0.2.7:3000"}, 403),
    ],
)
def test_lan_addresses_and_a_proxy_work_and_other_names_do_not(http, headers, status):
    assert http.get("/v1/models", headers=BEARER | headers).status_code == status


def test_behind_a_proxy_the_page_calls_back_through_it(http):
    assert http.get("/config", headers=BEARER | PROXIED).json()["root"] == f"https://{NAME}"
    assert "; Secure" in sign_in(http, headers=PROXIED).headers["set-cookie"]


def test_an_allowed_origin_reaches_the_api_alone_and_only_with_the_key(http):
    guest = {"Origin": GUEST, "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "cors"}
    asking = guest | {"Access-Control-Request-Headers": "authorization,x-stainless-os"}
    granted = http.options("/v1/chat/completions", headers=asking)
    assert granted.status_code == 204
    assert granted.headers["access-control-allow-headers"] == "authorization,x-stainless-os"
    sign_in(http)  # its cookie is of no use to another page
    answers = [http.get("/v1/models", headers=guest | shown) for shown in (BEARER, {})]
    assert [answer.status_code for answer in answers] == [200, 401]
    for answer in (granted, *answers):
        assert answer.headers["access-control-allow-origin"] == GUEST
        assert "access-control-allow-credentials" not in answer.headers
    refused = [("/v1/models", {"Origin": "http://localhost:3001"})]
    refused += [(path, {}) for path in ("/", "/frame/act", "/gradio_api/queue/join", "/sign-in")]
    for path, other in refused:
        for method in ("OPTIONS", "POST"):
            answer = http.request(method, path, headers=asking | BEARER | other)
            assert answer.status_code == 403
            assert "access-control-allow-origin" not in answer.headers


def test_the_cookie_is_not_the_key_and_is_named_for_the_port(http, server):
    assert "set-cookie" not in sign_in(http, "wrong").headers
    cookie = sign_in(http).headers["set-cookie"]
    assert re.fullmatch(rf"loadstone-{server.port}=\S+; HttpOnly;.*SameSite=lax", cookie)
    assert KEY not in cookie
    assert http.get("/config").status_code == 200
    (token,) = http.cookies.values()
    http.cookies.clear()
    for headers in ({"x-api-key": token}, {"Cookie": f"loadstone-{server.port}={KEY}"}):
        assert http.get("/config", headers=headers).status_code == 401


def test_signing_out_ends_the_pass_wherever_it_was_copied(http):
    sign_in(http)
    copied = {"Cookie": "=".join(*http.cookies.items())}
    assert http.get("/config").headers["x-can-sign-out"]
    assert http.post("/sign-out", headers={"Origin": GUEST}).status_code == 403
    assert http.get("/config", headers=copied).status_code == 200
    http.post("/sign-out")
    assert (http.get("/config", headers=copied).status_code, len(http.cookies)) == (401, 0)


def test_a_guesser_must_wait_and_those_who_are_signed_in_need_not(http):
    sign_in(http)
    guesser = {"X-Forwarded-For": "192.0.2.9"}  # as a proxy on this machine reports it
    for number in range(MOST_GUESSES):
        assert sign_in(http, f"guess{number}", guesser).status_code == 401
    assert http.get("/config", headers=guesser).status_code == 200
    http.cookies.clear()
    assert "Try again in a minute" in sign_in(http, KEY, guesser).text
    assert http.get("/v1/models", headers=BEARER | guesser).status_code == 429
    assert http.get("/v1/models", headers=BEARER).status_code == 200


@pytest.mark.parametrize("target", ["//other.test", "/\\other.test", "https://other.test", "/\t/a"])
def test_signing_in_leads_nowhere_else(http, target):
    assert sign_in(http, next=target).headers["location"] == "/"


@pytest.fixture(scope="module")
def distant_browser(browser):
    """In it, our other name leads to loopback."""
    chromium = browser.browser_type
    flags = [f"--host-resolver-rules=MAP {NAME} 127.0.0.1", "--no-proxy-server"]
    with chromium.launch(executable_path=chromium_path(chromium), args=flags) as other:
        yield other


@pytest.fixture
def distant_page(distant_browser, server):
    """On plain http under another name, as from a phone."""
    faults = []
    with distant_browser.new_page(base_url=f"http://{NAME}:{server.port}") as page:
        page.on("pageerror", lambda fault: faults.append(fault))
        page.on("request", lambda r: f"//{NAME}:" in r.url or faults.append(r.url))
        yield page
    assert faults == []


def test_a_distant_browser_signs_in_chats_copies_and_signs_in_again(distant_page):
    page = distant_page
    page.goto("/?__theme=dark")
    assert not page.evaluate("isSecureContext")
    for key in ("wrong", KEY):
        page.get_by_label("Key").fill(key)
        button(page, "Sign in").click()
        if key != KEY:
            expect(page.get_by_role("alert")).to_contain_text("not this server's key")
    turn(page, "Hello there", 1)
    assert "__theme=dark" in page.url
    message(page, "Hello there").first.hover()
    message(page, "Hello there").first.get_by_role("button", name="Copy").click()
    composer(page).press("ControlOrMeta+v")
    expect(composer(page)).to_have_value("Hello there")

    page.context.clear_cookies()
    again = page.get_by_role("form", name="Sign in again")
    expect(again).to_contain_text("You are signed out")
    with page.expect_response("**/queue/join*"):
        open_tab(page, "Presets")
    again.get_by_label("Key").fill(KEY)
    again.get_by_label("Key").press("Enter")
    expect(again).to_be_hidden()
    expect(page.locator("#presets .card").first).to_be_visible()
    open_tab(page, "Chat")
    composer(page).press("Enter")
    expect(page.locator(".message.assistant.complete")).to_have_count(2)

    visited = page.evaluate("history.length")
    button(page, "App menu").click()
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in to Loadstone")).to_be_visible()
    assert page.evaluate("history.length") == visited  # so Back does not lead to the chat


def test_the_openapi_page_runs_a_request_and_asks_no_other_host(distant_page):
    page, complaints = distant_page, []
    page.goto("/docs")
    page.get_by_label("Key").fill(KEY)
    page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
    button(page, "Sign in").click()
    page.locator(".opblock-summary-path", has_text="/manage/models").click()
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("tiny-llama")
    assert complaints == []

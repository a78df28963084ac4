"""What the page's routes and events let in, and how they say that the disk has failed them."""

import errno
import tempfile

import gradio as gr
import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from modules.api.routes import create_api
from modules.ui.conversation.routes import conversation_routes
from modules.ui.failures import explain_events
from modules.ui.frame.routes import frame_routes
from modules.ui.intake import Intake
from modules.ui.notebook_tab import notebook_routes

FULL = "No space left on device"


def fail(*_, **__):
    raise OSError(errno.ENOSPC, FULL, "caf\udce9")


@pytest.fixture
def http(services):
    app = create_api(services, lambda: True)
    app.include_router(conversation_routes(services))
    app.include_router(notebook_routes(services))
    app.include_router(frame_routes(services, {}))
    return TestClient(app)


def test_each_kind_of_route_names_a_full_disk(http, services, monkeypatch):
    monkeypatch.setattr(services.conversations, "send", fail)
    monkeypatch.setattr(services.notebooks, "names", fail)
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", fail)
    for answer in (
        http.post("/conversation/act", json={"name": "send"}),
        http.post("/frame/import-files", files={"files": ("a.json", b"{}")}),
    ):
        assert answer.json()["problem"].startswith(f"{FULL}: caf")
        assert answer.json()["problem"].endswith("Free some space, and try again.")
    assert FULL in http.post("/notebook/visit", json={}).json()["error"]["message"]


def test_an_event_names_a_full_disk():
    with gr.Blocks(analytics_enabled=False) as page:
        page.load(fail)
    explain_events(page)
    with pytest.raises(gr.Error, match=FULL):
        page.fns[0].fn()


def test_an_extensions_components_get_their_code_and_any_number():
    http = TestClient(Intake(PlainTextResponse("in")))
    folder = f"/gradio_api/custom_component/{gr.Number.get_component_class_id()}/client/component"
    assert http.get(f"{folder}/index.js").text == "in"
    for name in ("..%2Fa.py", "..%5Ca.py", "a/b.js", "%00"):
        assert http.get(f"{folder}/{name}").status_code == 403
    assert http.post("/gradio_api/queue/join", json={"data": [10**19]}).text == "in"
    assert http.post("/conversation/act", json={"message": 10**19}).status_code == 400

"""Which model an embedding request goes to, how it takes turns, and how it stops."""

import socket
import threading

import pytest

from loaders.engines.transformers.embedder import TransformersEmbedder
from loaders.engines.transformers.embedder_spec import MODULE
from loaders.memory import EMBEDDING_BATCH
from loaders.protocol import Cancel, Embed, Embedded, Load
from loaders.runtime.embedding import EmbeddingService
from modules.serving.backend import Events
from tests.support.embedders import tiny_embedder
from tests.support.pretend_pool import model
from tests.support.scripted_api import scripted_api


@pytest.fixture
def api(tmp_path):
    with scripted_api(tmp_path) as api:
        yield api


def test_an_unknown_name_is_never_a_choice_between_models(api):
    def answer():
        reply = api.http.post("/v1/embeddings", json={"model": "ada", "input": "a"})
        return reply.status_code, reply.json()["error"]["message"]

    status, message = answer()
    assert (status, "has no embedding model" in message) == (404, True)
    for name in ("one", "two"):
        tiny_embedder(api.services.own_models.folder / name)
    assert answer() == (400, "model is 'ada', which is not in the library. Name one or two.")


def test_a_client_that_leaves_cancels_its_request(api):
    asked, cancelled = threading.Event(), threading.Event()
    backend = api.site.ask(model("embedder", embeds=True)).backend
    backend.embed = lambda _: asked.set() or Events(cancelled.set)
    with socket.create_connection(("127.0.0.1", api.http.base_url.port)) as client:
        head = b"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Length: 13\r\n\r\n"
        client.sendall(head + b'{"input":"a"}')
        assert asked.wait(60)
        assert not cancelled.is_set()
    assert cancelled.wait(60)


def test_a_large_batch_runs_in_pieces_lets_others_in_and_can_be_cancelled(tmp_path, monkeypatch):
    answers, forwards, embed = {}, [], TransformersEmbedder.embed
    service, folder = EmbeddingService(answers.__setitem__), str(tiny_embedder(tmp_path))
    service.handle(0, Load(MODULE, folder, 256, 1, settings={"dtype": "float32"}, embeds=True))

    def watched(self, inputs):
        forwards.append(len(inputs) * max(map(len, inputs)))
        return embed(self, inputs)

    monkeypatch.setattr(TransformersEmbedder, "embed", watched)
    service.handle(1, Embed(([7] * 200,) * 100))
    while not forwards:
        service.step()
    service.handle(2, Embed(("short",)))
    while 2 not in answers:
        service.step()
    assert isinstance(answers[2], Embedded)
    assert 1 not in answers
    service.handle(1, Cancel())
    assert (answers[1].code, service.busy) == ("cancelled", False)
    assert max(forwards) <= EMBEDDING_BATCH

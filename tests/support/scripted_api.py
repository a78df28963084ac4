"""The real API on a real socket in this process, with the scripted engine as its model."""

import itertools
import queue
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace

import httpx2
import openai
import uvicorn

from loaders.protocol import Cancel, Done, Final
from loaders.runtime.service import Service
from modules.api.routes import create_api
from modules.services import Services
from modules.serving.backend import Events
from tests.support.models import machine
from tests.support.pretend_pool import Site, model
from tests.support.product import wait_until
from tests.support.scripted import ScriptedEngine

HI = [{"role": "user", "content": "Hi"}]


class ScriptedApi:
    """Clearing `may_step` holds the model between two steps, where it still hears requests."""

    def __init__(self, services, site, url):
        self.services, self.site = services, site
        self.client = openai.OpenAI(
            base_url=f"{url}/v1", api_key="unused", max_retries=0, _strict_response_validation=True
        )
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60)
        self.may_step = threading.Event()
        self._inbox, self._pending, self._ids = queue.SimpleQueue(), {}, itertools.count()
        self._backend = site.manager.load(model("scripted"), {}).backend
        self._backend.generate = self._generate
        self._backend.count_tokens = lambda texts: tuple(map(len, texts))
        self.use()
        threading.Thread(target=self._work, daemon=True).start()

    def use(self, script=None, *, lacks=(), own_samplers=(), thinking=None, **engine):
        """A fresh model, and no record of what came before."""
        self.engine, self.requests, self.endings = ScriptedEngine(script, **engine), [], []
        self._service = Service(self._send)
        able = self._service.attach(self.engine)
        self._backend.capabilities = replace(
            able, lacks=lacks, own_samplers=own_samplers, thinking=thinking or able.thinking
        )
        self.may_step.set()

    def chat(self, **fields):
        usual = {"model": "scripted", "messages": HI, "temperature": 0}
        return self.client.chat.completions.create(**usual | fields)

    def post(self, route, **fields):
        asked = {"messages": HI} if route == "chat/completions" else {"prompt": "Hi"}
        return self.http.post(f"/v1/{route}", json={**asked, "max_tokens": 3, "seed": 1, **fields})

    def close(self):
        self._inbox.put((None, None))
        self.client.close()
        self.http.close()

    def _generate(self, request):
        id_ = next(self._ids)
        self._pending[id_] = events = Events(lambda: self._inbox.put((id_, Cancel())))
        self.requests.append(request)
        self._inbox.put((id_, request))
        return events

    def _send(self, id_, event):
        if isinstance(event, Done):
            self.endings.append(event)
        self._pending[id_].put(event)
        if isinstance(event, Final):
            del self._pending[id_]

    def _work(self):
        while True:
            if not self._service.busy or not self._inbox.empty():
                id_, request = self._inbox.get()
                if request is None:
                    return
                self._service.handle(id_, request)
            elif self.may_step.wait(0.002):
                self._service.step()


@contextmanager
def scripted_api(data, extensions=(), **options):
    services, site = Services(data, extensions=extensions), Site(machine())
    services.manager = site.manager
    app = create_api(services, lambda: True, **options)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        api = ScriptedApi(services, site, f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield api
        finally:
            api.close()
            server.should_exit = server.force_exit = True
            thread.join()

"""Counts the API's work for Prometheus.

Labels come from our own routes and the library's names, never from a request, so they are bounded.
"""

from collections.abc import Iterable, Iterator

import prometheus_client
from fastapi import APIRouter
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from starlette.responses import PlainTextResponse, Response
from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loaders.protocol import Done, well_formed
from modules.api.queue import Queue
from modules.api.site import is_api

CLIENT_LEFT = 499  # as nginx has it
FIRST_TOKEN_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
TOKEN_BUCKETS = (0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.2, 0.5, 1, 2.5)


class Metrics:
    def __init__(self, queue: Queue) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._queue, self._registry = queue, CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.requests = self._counter("requests", "Requests answered.", "route", "status")
        self._replies = self._counter("replies", "Replies ended.", "model", "finish_reason")
        self._prompt = self._counter("prompt_tokens", "Tokens of prompts, cached too.", "model")
        self._cached = self._counter("cached_tokens", "Tokens of prompts in the cache.", "model")
        self._generated = self._counter("generated_tokens", "Tokens of replies.", "model")
        self._first_token = self._histogram(
            "time_to_first_token", "From reaching the model to a first token.", FIRST_TOKEN_BUCKETS
        )
        self._per_token = self._histogram(
            "time_per_output_token", "A reply's mean, after its first token.", TOKEN_BUCKETS
        )

    def count_reply(self, name: str, done: Done | None) -> None:
        """None is a failure, which the status of a stream that has begun cannot show."""
        model = well_formed(name)
        self._replies.labels(model, done.finish_reason if done else "error").inc()
        if not done:
            return
        self._prompt.labels(model).inc(done.prompt_tokens)
        self._cached.labels(model).inc(done.cached_tokens)
        self._generated.labels(model).inc(done.completion_tokens)
        if done.completion_tokens:
            self._first_token.labels(model).observe(done.first_token_seconds)
        if done.completion_tokens > 1 and done.tokens_per_second:
            self._per_token.labels(model).observe(1 / done.tokens_per_second)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """What holds at the moment of asking."""
        queue = self._queue
        for name, meaning, value in (
            ("requests_running", "Requests whose replies are being written.", queue.running),
            ("requests_waiting", "Requests that wait for a model or a first token.", queue.waiting),
            ("requests_limit", "The most requests that may run and wait.", queue.limit),
        ):
            yield GaugeMetricFamily(f"loadstone_{name}", meaning, value)
        models = GaugeMetricFamily(
            "loadstone_model_loaded", "1 if loaded, 0 while loading.", labels=["model"]
        )
        states = {s.model.name: s.state for s in queue.services.manager.statuses if s.model}
        for name, state in states.items():
            models.add_metric([well_formed(name)], state == "ready")
        yield models

    def router(self) -> APIRouter:
        router = APIRouter(tags=["Server"])

        @router.get("/metrics", summary="Metrics for Prometheus", response_class=PlainTextResponse)
        def metrics() -> Response:
            text = prometheus_client.generate_latest(self._registry)
            return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)

        return router

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"loadstone_{name}", meaning, labels, registry=self._registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        name = f"loadstone_{name}_seconds"
        return Histogram(name, meaning, ["model"], registry=self._registry, buckets=buckets)


class Counted:
    """Stands outside the guard, so that its refusals count too. The page's requests do not."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Iterable[str]) -> None:
        self._app, self._metrics = app, metrics
        self._routes = [(compile_path(route)[0], route) for route in routes]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (route := self._route(scope["path"])):
            return await self._app(scope, receive, send)
        status, outcome = 500, None

        async def watched_receive() -> Message:
            nonlocal outcome
            if (message := await receive())["type"] == "http.disconnect":
                outcome = outcome or CLIENT_LEFT
            return message

        async def watched_send(message: Message) -> None:
            nonlocal status, outcome
            if message["type"] == "http.response.start":
                status = message["status"]
            elif not message.get("more_body"):
                outcome = outcome or status
            await send(message)

        try:
            return await self._app(scope, watched_receive, watched_send)
        finally:
            self._metrics.requests.labels(route, outcome or 500).inc()

    def _route(self, path: str) -> str | None:
        known = (route for pattern, route in self._routes if pattern.match(path))
        return next(known, "other" if is_api(path) else None)

"""The app's end of an OpenAI-compatible server. Its requests share one thread's event loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

from loaders import protocol
from loaders.errors import LoadstoneError
from loaders.protocol import Capabilities, Failure, Final, Generate
from loaders.sampling import seed_for
from loaders.server_dialect import Fields, ServerDialect
from modules.serving.backend import Events
from modules.serving.http.answer import Answer
from modules.serving.http.bodies import check_honoured
from modules.serving.http.embeddings import embedded
from modules.serving.http.exchange import Exchange
from modules.serving.http.prompts import Prompts, without_last_space
from modules.serving.http.refusals import UNREACHABLE, without_key
from modules.serving.http.replica import Replica
from modules.serving.http.replicas import USUAL_SLOTS, Replicas
from modules.serving.http.thinking import thinking_modes
from modules.serving.http.tokens import Tokens, estimate

Result = TypeVar("Result")
UNLOADED = Failure("The model was unloaded.", "model_unloaded")
CANCELLED = Failure("The request was cancelled.", "cancelled")


class HttpBackend:
    def __init__(
        self,
        addresses: Sequence[str],
        model: str,
        dialect: ServerDialect,
        context: int,
        *,
        key: str = "",
        cache_type: str = "",
        slots: int = USUAL_SLOTS,
    ) -> None:
        """`addresses` are of replicas, each up to its /v1. `model` is their name for it."""
        self.capabilities = Capabilities(
            context,
            can_batch=True,
            cache_type=cache_type,
            lacks=dialect.lacks,
            own_samplers=dialect.own_samplers,
            slots=slots,
        )
        self._model, self._dialect, self._key = model, dialect, key
        self._replicas = Replicas(addresses, key)
        self._thinking: Mapping[str, Fields] = {}
        self._refused: set[str] = set()
        self._lock = threading.Lock()  # so that no work starts after the end
        self._pending: set[Future[Any]] = set()
        self._ending: Failure | None = None
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    @property
    def own_ram(self) -> int:
        return 0

    def learn_thinking(self) -> None:
        """Once the server is up: which choices about reasoning its chat template responds to."""
        with suppress(LoadstoneError):
            self._thinking = self._ask(thinking_modes)
        self.capabilities = replace(self.capabilities, thinking=tuple(self._thinking))

    def generate(self, request: Generate) -> Events:
        seeded = replace(request.sampling, seed=seed_for(request.sampling))
        is_drawn = request.is_seed_drawn or seeded != request.sampling
        request = replace(request, sampling=seeded, is_seed_drawn=is_drawn)
        sent, events = without_last_space(request), Events(lambda: None)
        answer = Answer(request, events.put, owes_space=sent is not request)

        async def reply(tokens: Tokens) -> Final:
            check_honoured(sent, self._dialect)
            done = await Exchange(sent, self._prompts(tokens), answer, self._refused).run()
            return replace(done, warnings=tuple(without_key(w, self._key) for w in done.warnings))

        work = self._anywhere(reply, may_retry=lambda: not answer.has_begun)
        return self._submit(work, events, lambda: answer.done("cancelled"))

    def render(self, request: protocol.Render) -> protocol.Rendered:
        asked = request.request

        async def rendered(tokens: Tokens) -> protocol.Rendered:
            check_honoured(asked, self._dialect)
            prompts, trims = self._prompts(tokens), asked.trim and not asked.is_raw
            prompt = await (anext(prompts.fitting(asked)) if trims else prompts.whole(asked))
            return protocol.Rendered(prompt.text, prompt.size)

        return self._ask(rendered)

    def count_tokens(self, texts: Sequence[str]) -> tuple[int, ...]:
        """Estimates, if the server cannot be asked: the request that follows will say why."""

        async def counted(tokens: Tokens) -> tuple[int, ...]:
            return tuple([len(await tokens.of(text)) if text else 0 for text in texts])

        with suppress(LoadstoneError):
            return self._ask(counted)
        return tuple(map(estimate, texts))

    def tokenise(self, text: str) -> tuple[int, ...]:
        return tuple(self._ask(lambda tokens: tokens.of(text)))

    def spell(self, tokens: Sequence[int]) -> str:
        return self._ask(lambda server: server.spell(tokens))

    def embed(self, request: protocol.Embed) -> Events:
        work = self._anywhere(lambda tokens: embedded(tokens.replica, self._model, request))
        return self._submit(work, Events(lambda: None), lambda: CANCELLED)

    def use_threads(self, count: int) -> None:
        """They are the server's to choose."""

    def explain(self, failure: Failure) -> Failure:
        """Why a connection failed. One that launched its server knows more, and may wait for it."""
        return failure

    def close(self, failure: Failure | None = None) -> None:
        """Every request, now and later, ends in `failure`."""
        with self._lock:
            if self._ending:
                return
            self._ending, pending = failure or UNLOADED, list(self._pending)
        for future in pending:
            future.cancel()
        self._loop.call_soon_threadsafe(self._closed.set)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            watching = self._loop.create_task(self._replicas.watch(self._dialect.health))
            runner.run(self._closed.wait())
            watching.cancel()
            runner.run(self._replicas.close())

    def _prompts(self, tokens: Tokens) -> Prompts:
        return Prompts(tokens, self.capabilities.context, self._thinking)

    async def _anywhere(
        self,
        work: Callable[[Tokens], Awaitable[Result]],
        may_retry: Callable[[], bool] = lambda: True,
    ) -> Result:
        def on(replica: Replica) -> Awaitable[Result]:
            return work(Tokens(replica, self._model, self._dialect))

        try:
            return await self._replicas.use(on, may_retry)
        except LoadstoneError as error:
            if error.code != UNREACHABLE:
                raise
            failure = await asyncio.to_thread(self.explain, Failure(str(error), error.code))
            raise LoadstoneError(failure.message, failure.code) from None

    def _ask(self, work: Callable[[Tokens], Awaitable[Result]]) -> Result:
        future = self._start(self._anywhere(work))
        with suppress(CancelledError):
            future.exception()  # waits
        if failure := self._failure(future):
            raise LoadstoneError(failure.message, failure.code)
        return future.result()

    def _submit(
        self, work: Coroutine[Any, Any, Final], events: Events, if_cancelled: Callable[[], Final]
    ) -> Events:
        """Cancelling the work closes its connection, which is how a server is told to stop."""
        future = self._start(work)

        def finish(_: object) -> None:
            failure = self._failure(future)
            events.put(if_cancelled() if failure is CANCELLED else failure or future.result())

        events.cancel = cast(Callable[[], None], future.cancel)
        future.add_done_callback(finish)
        return events

    def _start(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        with self._lock:
            if self._ending:
                work.close()
                future: Future[Result] = Future()
                future.cancel()
            else:
                future = asyncio.run_coroutine_threadsafe(work, self._loop)
            self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def _failure(self, future: Future[Any]) -> Failure | None:
        """Every error leaves through here, and so without the key."""
        if future.cancelled():
            return self._ending or CANCELLED
        if (error := future.exception()) is None:
            return None
        if not isinstance(error, LoadstoneError):
            error = LoadstoneError(f"The request to the server failed: {error!r}")
        return Failure(without_key(str(error), self._key), error.code, error.param)

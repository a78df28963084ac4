"""Answers the app's requests with one engine. It knows nothing of pipes or threads."""

import functools
import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from importlib import import_module
from pathlib import Path

from loaders import protocol
from loaders.lasting import made_to_last
from loaders.plugins import import_part
from loaders.protocol import Event, Final, Generate, Request
from loaders.runtime.ahead import known_start
from loaders.runtime.context import check_fit, fit_prompt
from loaders.runtime.engine import Engine, Report
from loaders.runtime.extensions import RequestHooks
from loaders.runtime.failures import as_failure
from loaders.runtime.job import Job
from loaders.runtime.pacing import Pace, Unread
from loaders.runtime.prompt import Prompt, PromptFormat, encode_plain
from loaders.runtime.raw_text import raw_prompt, spell, with_room
from loaders.runtime.scheduler import Scheduler
from loaders.runtime.selfcheck import check_engine
from loaders.runtime.slots import Slots
from loaders.runtime.speculation.draft import DraftModel, open_draft
from loaders.runtime.speculation.speculator import Speculator
from loaders.runtime.steady import CPU_BLOCK, GPU_BLOCK, STOPPED_CLOCK, SteadyScheduler
from loaders.runtime.thinking import thinking_modes
from loaders.runtime.threads import use_threads
from loaders.runtime.tokenizer import EngineTokenizer
from loaders.sandbox.process import shared_sandbox


class Service:
    def __init__(self, send: Callable[[int, Event], None], unread: Unread = tuple) -> None:
        self._send, self._unread = send, unread
        self._jobs: dict[int, Job] = {}
        self._draft: DraftModel | None = None

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def step(self) -> None:
        self._scheduler.step()

    def attach(
        self, engine: Engine, steady_block: int = 0, speculator: Speculator | None = None
    ) -> protocol.Capabilities:
        """With a block size, it is in deterministic mode."""
        self._engine, self._is_steady = engine, bool(steady_block)
        self._slots = Slots(engine)
        self._scheduler = (
            SteadyScheduler(engine, steady_block, self._unread)
            if steady_block
            else Scheduler(engine, self._slots, Pace(engine, self._unread), speculator)
        )
        self._tokenizer = EngineTokenizer(engine)
        self._formats = functools.lru_cache(maxsize=4)(functools.partial(PromptFormat, engine))
        info, template = engine.info, engine.info.vocabulary.template or ""
        return protocol.Capabilities(
            info.context,
            info.can_batch and not steady_block,
            info.cache_type,
            tuple(thinking_modes(template)),
            slots=1 if steady_block else info.slots,
            template_sha256=hashlib.sha256(template.encode(errors="surrogatepass")).hexdigest(),
            vocabulary_size=info.vocabulary.size,
        )

    def handle(self, request_id: int, request: Request) -> None:
        emit = functools.partial(self._emit, request_id)
        try:
            match request:
                case protocol.Repack():
                    from loaders.repack.convert import repack  # only some environments have gguf

                    repack(request, _reporter(emit))
                    emit(protocol.Repacked())
                case protocol.Load():
                    emit(self._load(request, _reporter(emit)))
                case protocol.Check():
                    emit(protocol.Checked(check_engine(self._engine)))
                case protocol.Render(generate):
                    prompt = self._render(self._timed(generate), emit)
                    emit(protocol.Rendered(prompt.text, len(prompt.tokens), tuple(prompt.tokens)))
                case protocol.Count(texts):
                    counts = (len(encode_plain(self._engine, text)) for text in texts)
                    emit(protocol.Counted(tuple(counts)))
                case protocol.Tokenise(text):
                    tokens = self._engine.encode(protocol.well_formed(text))
                    emit(protocol.Tokenised(tuple(tokens)))
                case protocol.Spell(ids):
                    emit(protocol.Spelt(spell(self._engine, ids)))
                case protocol.Generate():
                    self._add(request_id, self._accept(self._timed(request), emit))
                case protocol.Threads(count) if not self._is_steady:  # they divide up the sums
                    use_threads(self._engine, count)
                    if self._draft:
                        self._draft.use_threads(count)
                case protocol.KeepCaches() | protocol.WriteCaches() | protocol.ForgetCaches():
                    self._slots.tend(request)
                    emit(protocol.Tended())
                case protocol.Cancel() if request_id in self._jobs:
                    self._scheduler.cancel(self._jobs[request_id])
        except Exception as error:
            emit(as_failure(error))

    def _load(self, request: protocol.Load, report: Report) -> protocol.Capabilities:
        report("Starting the loader", None)
        shared_sandbox().start()  # so that the first reply does not wait for it
        name, home, on_gpu = request.engine, request.home, bool(request.gpu_layers)
        with made_to_last():
            module = import_part(Path(home.folder), name) if home else import_module(name)
        engine, problem = module.open_engine(request, report), ""
        if request.draft:
            report("Loading the draft model", None)
            self._draft, problem = open_draft(module.open_engine, request.draft, engine)
        block = (GPU_BLOCK if on_gpu else CPU_BLOCK) * request.deterministic
        speculator = Speculator(on_gpu, self._draft) if request.speculates else None
        return replace(self.attach(engine, block, speculator), draft_problem=problem)

    def _add(self, request_id: int, job: Job) -> None:
        """It makes whatever is being read ahead either needless or out of date."""
        for ahead in [each for each in self._jobs.values() if each.is_ahead]:
            self._scheduler.cancel(ahead)
        self._jobs[request_id] = job
        self._scheduler.add(job)

    def _render(self, request: Generate, emit: Callable[[Event], None]) -> Prompt:
        if request.is_raw:
            return raw_prompt(self._engine, request)
        if not request.trim:
            return self._format(request).build(request.messages, request)
        hooks = RequestHooks(request, self._tokenizer, emit)
        return fit_prompt(request, self._format(request), self._engine.info.context, hooks)[0]

    def _accept(self, request: Generate, emit: Callable[[Event], None]) -> Job:
        began, engine = time.perf_counter(), self._engine
        hooks, context = RequestHooks(request, self._tokenizer, emit), engine.info.context
        messages = tokens = 0  # that are left out
        if request.is_ahead and not request.is_raw:
            request, prompt = known_start(request, self._format(request), engine.info, hooks)
        elif not request.is_raw:
            prompt, messages = fit_prompt(request, self._format(request), context, hooks)
        else:
            prompt = raw_prompt(engine, request)
            if request.trim:
                prompt, tokens = with_room(prompt, engine, request.sampling.max_tokens)
        if (len(prompt.tokens), request.sampling.max_tokens) != (context, 0):  # it needs no more
            check_fit(prompt, request, context)
        job = Job(request, engine, prompt, hooks, emit, began)
        emit(protocol.Accepted(len(prompt.tokens), messages, prompt.text, tokens, request.now))
        if request.prefill and not request.resumes:
            emit(protocol.Delta(request.prefill))
        return job

    def _timed(self, request: Generate) -> Generate:
        now = STOPPED_CLOCK if self._is_steady else datetime.now().isoformat(timespec="seconds")
        return replace(request, now=request.now or now)

    def _format(self, request: Generate) -> PromptFormat:
        return self._formats(request.template, request.speakers, request.thinking)

    def _emit(self, request_id: int, event: Event) -> None:
        if isinstance(event, Final):
            self._jobs.pop(request_id, None)
        self._send(request_id, event)


def _reporter(emit: Callable[[Event], None]) -> Report:
    return lambda stage, fraction: emit(protocol.Progress(stage, fraction))

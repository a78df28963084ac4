"""Makes a reply again from its receipt. That leaves no receipt, and changes no chat."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Done, Event, Fault, Generate, Odds, Progress, ToolCall
from loaders.sampling import Sampling
from modules.extensions.extension import Extension
from modules.extensions.host import Extensions
from modules.library.catalog import Library
from modules.library.inspection import Model
from modules.planning.options import Options, find_loader
from modules.progress import Cancelled, Report
from modules.receipts.divergence import Spell
from modules.receipts.finding import find_model, with_model_hash
from modules.receipts.hashes import Content, contents_of
from modules.receipts.ledger import Ledger
from modules.receipts.making import Difference, describe_request, differences
from modules.receipts.options import options_for
from modules.receipts.receipt import Receipt, Texts, Written, sha256
from modules.receipts.verdict import Verdict, judge
from modules.serving.loaded import Loaded
from modules.serving.manager import ModelManager

NO_TEXT = (
    "This receipt does not keep its prompt, so the reply cannot be made again. To keep prompts "
    "next time, send `store: true` with a request, or start Loadstone with `--keep-prompts`."
)


@dataclass(eq=False)
class Replay:
    """One replay, which another thread may cancel."""

    manager: ModelManager
    extensions: Extensions
    library: Library
    ledger: Ledger
    receipt: Receipt
    report: Report
    _notes: list[str] = field(default_factory=list)
    _is_cancelled: bool = False
    _stop_writing: Callable[[], None] | None = None

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._stop_writing:
            self._stop_writing()

    def run(self, overrides: Options) -> Verdict:
        """`overrides` are load options, in place of the recorded ones."""
        if not (texts := self.receipt.texts):
            raise LoadstoneError(NO_TEXT, "receipt_without_text")
        hashes = self.ledger.hashes
        receipt = with_model_hash(self.receipt, self.library, hashes, self._tell)
        model = find_model(receipt, self.library, hashes, self._tell)
        if str(model.path) != receipt.making["model"]["path"]:
            self._notes.append(f"The model was found at {model.path}.")
        options, extensions = self._options(overrides), self._extensions(texts.request)
        having = (each for each in extensions if each.manifest.has("worker.py"))
        workers = tuple(each.for_worker(texts.request.sampling.extra) for each in having)
        request = replace(texts.request, extensions=workers, is_alternative=False)
        request = replace(request, owner="", is_ahead=False)  # an imported one may have them
        with self._loaded(model, options) as loaded:
            for content in contents_of(loaded.model, loaded.plan).values():
                hashes.compute(content, self._tell)
            prompt, again = self._write(loaded, request, texts.written)
            template = loaded.backend.capabilities.template_sha256
            now = self.ledger.describe(loaded) | describe_request(request, template, "", extensions)
            changes = differences(*map(self.ledger.with_hashes, (receipt.making, now)))
            if receipt.prompt_sha256 not in (sha256(prompt), sha256("")):  # a server may not say
                changes.append(Difference("prompt_sha256", receipt.prompt_sha256, sha256(prompt)))
            return judge(receipt, again, _speller(loaded, texts, changes), changes, self._notes)

    def _tell(self, progress: Progress) -> None:
        self._check()
        self.report(progress)

    def _check(self) -> None:
        if self._is_cancelled:
            raise Cancelled("The replay")

    def _options(self, overrides: Options) -> Options:
        making, advisor = self.receipt.making, self.manager.launcher.advisor
        specs, recorded = advisor.catalogue.specs, making["loader"]
        spec = find_loader(specs, overrides.get("loader", recorded["id"]))
        options = options_for(making | {"loader": {"id": spec.id}}, specs)
        if "gpu_split" in overrides:
            options["gpu_layers"] = None
        name = recorded.get("environment")
        if name and spec.engine and spec.id == recorded["id"] and "environment" not in overrides:
            if advisor.installations.shelf_for(spec).environment(name):
                options["environment"] = name
            else:
                self._notes.append(
                    f"{name} is not installed, so it ran in the current environment."
                )
        if (adapter := making["plan"].get("lora")) and "lora" not in overrides:
            if self.receipt.is_imported or not Path(adapter).exists():
                advice = f"Say where it is: `loadstone replay {self.receipt.id} --lora PATH`."
                raise LoadstoneError(f"It used the LoRA adapter {adapter}. {advice}")
            options["lora"] = adapter
        return {**options, **overrides}

    def _extensions(self, request: Generate) -> list[Extension]:
        """Those that it had, in their order. An imported receipt turns none on."""
        installed, found = {each.name: each for each in self.extensions.all}, []
        self.extensions.sampling(Sampling(), request.sampling.extra)  # or raises what is wrong
        for name in self.receipt.making["extensions"]:
            if not (extension := installed.get(name)):
                problem = "is not installed. If it is in a folder, name that with --extensions"
            elif self.receipt.is_imported and not self.extensions.is_enabled(name):
                problem = "is off, and an imported receipt turns none on"
            elif extension.problem:
                problem = f"cannot run. {extension.problem.rstrip('.')}"
            else:
                found.append(extension)
                continue
            self._notes.append(f"The extension {name} {problem}.")
        return found

    def _loaded(self, model: Model, options: Options) -> AbstractContextManager[Loaded]:
        """A second copy might push out the user's own, so one that is loaded just so will do."""
        status = self.manager.status_of(model.path)
        if status.state == "ready" and status.loaded and self._runs_so(status.loaded, options):
            return self.manager.using(model, lambda: self._is_cancelled)
        return self.manager.private(model, options, self.report, lambda: self._is_cancelled)

    def _runs_so(self, loaded: Loaded, options: Options) -> bool:
        making = self.ledger.describe(loaded)
        its = options_for(making, self.manager.launcher.advisor.catalogue.specs)
        its |= {"environment": making["loader"]["environment"], "lora": making["plan"].get("lora")}
        return its == options and making["model"]["stamp"] == Content.of_model(loaded.model).stamp

    def _write(self, loaded: Loaded, request: Generate, first: Written) -> tuple[str, Written]:
        """A reply that was stopped is stopped again. A lower `max_tokens` could trim otherwise."""
        counts_tokens = bool(first.tokens) and "odds" not in loaded.backend.capabilities.lacks
        length, done = len(first.tokens if counts_tokens else first.whole), 0
        events = loaded.backend.generate(replace(request, odds=0) if counts_tokens else request)
        self._stop_writing, prompt = events.cancel, ""
        seen: list[Event] = []
        try:
            self._tell(Progress("Reading the prompt"))
            for event in events:
                match event:
                    case Accepted():
                        prompt = event.prompt
                    case Fault(name, cause):
                        self._notes.append(f"The extension {name} failed. {cause}")
                    case Odds(in_prompt=False) if counts_tokens:
                        done += 1
                    case Delta() | ToolCall() | Done():
                        seen.append(event)
                        done += 0 if counts_tokens else len(Written.of([event]).whole)
                if done:
                    self._tell(Progress("Writing the reply again", min(1, done / max(1, length))))
                if self.receipt.was_stopped and done > length:
                    events.cancel()
        except BaseException:
            events.cancel()
            raise
        self._check()
        return prompt, Written.of(seen)


def _speller(loaded: Loaded, texts: Texts, changes: list[Difference]) -> Spell | None:
    """None unless this model reads the recorded tokens as they were meant."""
    first = texts.written
    with suppress(LoadstoneError):
        spelt = loaded.backend.spell(first.tokens) if first.tokens else ""
        is_same_model = not any(each.name.startswith("model.") for each in changes)
        if is_same_model or (first.text or first.reasoning).strip()[-40:] in spelt:
            return loaded.backend.spell
    return None

"""Gets ready all that a lock names, or says each thing that differs.

Whatever can be refused at once is, before anything is downloaded or installed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.registry import LoaderSpec
from modules.chat.replies import Replies
from modules.environments.environment import Environment
from modules.environments.shelf import Shelf
from modules.library.adapters import adapter_at
from modules.library.inspection import Model
from modules.library.own_models import OwnModels
from modules.pinning import checks, packages
from modules.pinning.finding import Finder
from modules.pinning.lockfile import Lock
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.progress import Report
from modules.receipts.making import Difference
from modules.receipts.options import options_for
from modules.receipts.receipt import Making
from modules.serving.advisor import Advisor
from modules.serving.holds import Hold
from modules.serving.repack_cache import CONVERTER_VERSION


@dataclass(frozen=True)
class Rebuilt:
    model: Model
    hold: Hold
    warnings: list[str]


@dataclass(frozen=True)
class Rebuilder:
    lock: Lock
    replies: Replies
    advisor: Advisor
    own_models: OwnModels
    report: Report

    def rebuild(self, named: Model | None, given: Options, flags: Mapping[str, Any]) -> Rebuilt:
        """`named` and `given` are the user's model and load options, which must agree with it."""
        lock, extensions = self.lock, self.replies.extensions
        problems, warnings = checks.extension_changes(lock, extensions, self._known_loader())
        try:
            options = options_for(lock.making, self.advisor.catalogue.specs)
            sampling = checks.locked_sampling(lock, extensions)
            shelf = self.advisor.installations.shelf(options["loader"])
        except LoadstoneError as error:
            raise lock.refusal([*problems, str(error)]) from error
        contradictions = checks.contradicting_flags(lock, options, flags, given, extensions)
        problems += self._converter_problems()
        model, adapter = self._model(named, problems), self._adapter(given, problems)
        environment = self._environment(shelf, given, problems)
        if contradictions:
            raise lock.refusal([*contradictions, *problems], "invalid_request")
        if problems:
            raise lock.refusal(problems)

        model = model or self._download()
        environment = environment or self._install(shelf)
        free = *checks.LOCAL, "threads", "speculation"
        options |= {name: given[name] for name in free if name in given}
        options |= {"environment": environment.folder.name, "lora": adapter and str(adapter)}
        warnings += checks.slight_changes(lock, self._checked(model, self._plan(model, options)))
        preset, template = lock.making.get("preset", ""), lock.making.get("chat_template")
        hold = Hold(lock.path.name, options, preset, sampling, template, self._checked)
        return Rebuilt(model, hold, warnings)

    @property
    def _finder(self) -> Finder:
        return Finder(self.lock, self.replies.library(), self.replies.ledger.hashes, self.report)

    def _known_loader(self) -> LoaderSpec | None:
        name = self.lock.making["loader"]["id"]
        return next((each for each in self.advisor.catalogue.specs if each.answers_to(name)), None)

    def _converter_problems(self) -> list[str]:
        locked = self.lock.making["plan"].get("converter", CONVERTER_VERSION)
        change = Difference("plan.converter", locked, CONVERTER_VERSION)
        advice = "so the repack would have other weights. Use the Loadstone that wrote the lock."
        return [f"{change}, {advice}"] if locked != CONVERTER_VERSION else []

    def _model(self, named: Model | None, problems: list[str]) -> Model | None:
        """None if it must be downloaded."""
        if named:
            problems += filter(None, [self._finder.model_problem(named)])
            return named
        if not (model := self._finder.model_here()) and "source" not in self.lock.making["model"]:
            problems += self._finder.why_absent()
        return model

    def _adapter(self, given: Options, problems: list[str]) -> Path | None:
        if not (locked := self.lock.making.get("adapter")):
            return None
        if adapter := adapter_at(given["lora"]) if "lora" in given else self._finder.adapter():
            problems += filter(None, [self._finder.adapter_problem(adapter)])
        else:
            problems.append(f"It needs the adapter {locked['name']}. Give its path with --lora.")
        return adapter

    def _environment(self, shelf: Shelf, given: Options, problems: list[str]) -> Environment | None:
        """None if it must be installed."""
        locked = self.lock.making["loader"]
        if name := given.get("environment"):
            named = shelf.environment(name)
            found = (
                packages.package_differences(locked, shelf, named) if named else ["It is absent."]
            )
            problems += [f"--environment {name} contradicts the lock: {each}" for each in found]
            return named
        if not (environment := packages.installed_with(locked, shelf)):
            problems += packages.obstacles(locked, shelf)
        return environment

    def _download(self) -> Model:
        model = self._finder.download(self.own_models)
        if problem := self._finder.model_problem(model):
            raise self.lock.refusal([problem])
        return model

    def _install(self, shelf: Shelf) -> Environment:
        locked = self.lock.making["loader"]
        try:
            environment = packages.install(locked, shelf, self.report)
        except LoadstoneError as error:
            raise self.lock.refusal([str(error)], error.code) from error
        if problems := packages.package_differences(locked, shelf, environment):
            raise self.lock.refusal(problems)
        return environment

    def _plan(self, model: Model, options: Options) -> Plan:
        hardware = self.replies.manager.hardware_for_next_load()
        try:
            return self.advisor.advise(model, options, hardware).loadable()[0]
        except LoadstoneError as error:
            raise self.lock.refusal(str(error).splitlines()) from error

    def _checked(self, model: Model, plan: Plan) -> Making:
        """Before each load, since files can change while a model is evicted."""
        environment, finder = self.advisor.environment_of(plan), self._finder
        making = self.replies.ledger.describe_whole(model, plan, environment, self.report)
        problems = [
            finder.model_problem(model),
            *checks.plan_changes(self.lock, making, plan.loader),
        ]
        if adapter := plan.settings.get("lora"):
            problems.append(finder.adapter_problem(Path(adapter)))
        if environment:
            shelf = self.advisor.installations.shelf_for(plan.loader)
            problems += packages.package_differences(self.lock.making["loader"], shelf, environment)
        if any(problems):
            raise self.lock.refusal(list(filter(None, problems)))
        return making

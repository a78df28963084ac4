"""Builds the app's long-lived parts, each when first needed. The UI, API and CLI share them."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.characters.gallery import Gallery
from modules.chat.ahead import ReadAhead
from modules.chat.archive import Archive
from modules.chat.completions import Completions
from modules.chat.conversations import Conversations
from modules.chat.notebooks import Notebooks
from modules.chat.presets.collection import Presets
from modules.chat.replies import Replies
from modules.chat.store import ChatStore
from modules.environments.shelf import Shelf
from modules.evaluation.compare.comparer import Comparer
from modules.evaluation.compare.history import History as Comparisons
from modules.evaluation.compare.upgrades import UpgradeCheck
from modules.evaluation.runner import Runner
from modules.evaluation.table.recommendation import Recommender
from modules.evaluation.table.table import History
from modules.extensions.cards import offered_cards, read_card
from modules.home import Home
from modules.library.downloads import Downloads
from modules.library.inspection import Model
from modules.moving.backups import Backups
from modules.moving.importer import Importer
from modules.moving.model_settings import ModelMover
from modules.moving.restoring_settings import SettingsRestorer
from modules.paths import cache_folder
from modules.planning.options import Options, parse_options
from modules.planning.probe import probe_hardware
from modules.progress import Report
from modules.receipts.hashes import RECORD_KIND, Hashes
from modules.receipts.ledger import Ledger
from modules.receipts.replay import Replay
from modules.receipts.store import ReceiptStore
from modules.serving.advisor import Advisor
from modules.serving.drafts import Drafts
from modules.serving.installations import Installations
from modules.serving.kept_plans import OPEN, KeptPlans
from modules.serving.launcher import Launcher
from modules.serving.loaded import Loaded
from modules.serving.manager import ModelManager
from modules.serving.prefix_cache import PrefixCache
from modules.serving.remotes import Remotes
from modules.serving.repack_cache import RepackCache
from modules.serving.verdicts import Verdicts
from modules.storage.records import Records


class Services(Home):
    def __init__(
        self, data: Path, model_folders: Sequence[Path] = (), extensions: Sequence[str] = ()
    ) -> None:
        super().__init__(data, model_folders, extensions)
        _ = self.catalogue  # now, before two threads could each make one
        self.store = ChatStore(self.database)
        self.notebooks = Notebooks(data / "notebooks")
        self.remotes = Remotes(self._remote_models, lambda: self.library, lambda: self.manager)
        self.prefixes = PrefixCache(
            data / "prefixes",
            self._preferences,
            lambda chat_id: bool(self.store.chat(chat_id)),
            lambda loaded: self.ledger.describe(loaded),
        )
        self.archive = Archive(self.store, self._preferences, self.prefixes)
        self.repacks = RepackCache(data / "repacked", self._preferences)
        self.runner = Runner()
        self._is_closed = False
        self.tables = History(Records(self.database, "loader_table"))

    def close(self) -> None:
        """Stops whatever was started, each part even if an earlier one fails."""
        if self._is_closed:
            return
        self._is_closed = True
        with ExitStack() as last_first:
            last_first.callback(super().close)
            if "manager" in vars(self):
                last_first.callback(self.manager.unload)
            if "conversations" in vars(self):
                last_first.callback(self.conversations.close)
            if "installations" in vars(self):
                last_first.callback(self.installations.installs.close)

    @cached_property
    def downloads(self) -> Downloads:
        own = self.own_models
        return Downloads(own.download, own.discard_partial, Records(self.database, "download"))

    @cached_property
    def installations(self) -> Installations:
        return Installations(lambda: self.specs, probe_hardware(), cache_folder())

    @cached_property
    def advisor(self) -> Advisor:
        verdicts = Verdicts(Records(self.database, "verdict"), self.installations.shelf_for)
        saved = Records(self.database, "load_settings")
        kept = KeptPlans(Records(self.database, "kept_plan"))
        return Advisor(self.catalogue, self.installations, saved, verdicts, self.repacks, kept)

    @property
    def recommender(self) -> Recommender:
        return Recommender(self.advisor, self.tables)

    @cached_property
    def drafts(self) -> Drafts:
        return Drafts(lambda: self.library, self.repacks)

    @cached_property
    def manager(self) -> ModelManager:
        # The ledger asks the manager whether it is busy, so it is looked up late.
        launcher = Launcher(
            self.advisor,
            probe_hardware,
            lambda each: self.ledger.describe(each),
            drafts=self.drafts,
        )
        return ModelManager(launcher, self.prefixes)

    @cached_property
    def presets(self) -> Presets:
        return Presets(self.data, lambda: self.extensions.sampler_settings)

    @cached_property
    def gallery(self) -> Gallery:
        hooks = partial(read_card, self.extensions), partial(offered_cards, self.extensions)
        return Gallery(self.data, *hooks)

    @cached_property
    def ledger(self) -> Ledger:
        own = ReceiptStore(self._receipts)
        chats = self.archive.saved.receipts, self.archive.temporary.receipts
        hashes = Hashes(Records(self.database, RECORD_KIND), lambda: self.manager.busy)
        return Ledger(own, chats, hashes, self._preferences, probe_hardware)

    @cached_property
    def replies(self) -> Replies:
        parts = self.manager, self.extensions, self.presets, self.gallery
        return Replies(*parts, lambda: self.library, self.ledger)

    @cached_property
    def comparer(self) -> Comparer:
        folder = self.data / "comparisons"
        return Comparer(self.replies, Comparisons(folder), folder / "scratch")

    @cached_property
    def conversations(self) -> Conversations:
        return Conversations(self.archive, self.replies)

    @cached_property
    def ahead(self) -> ReadAhead:
        return ReadAhead(self.archive, self.replies, self._preferences)

    @cached_property
    def importer(self) -> Importer:
        models = ModelMover(
            lambda: self.advisor, probe_hardware, self.add_folder, lambda: self.library
        )
        settings = SettingsRestorer(self.data, self.database, self.extensions)
        return Importer(self.data, self.gallery, self.presets, self.store, models, settings)

    @property
    def backups(self) -> Backups:
        return Backups(self.data, self.database.path)

    @cached_property
    def completions(self) -> Completions:
        return Completions(self.notebooks, self.replies)

    def replay(self, receipt_id: str, report: Report) -> Replay:
        parts = self.manager, self.extensions, self.library, self.ledger
        return Replay(*parts, self.ledger.find(receipt_id), report)

    def upgrade_check(self, shelf: Shelf) -> UpgradeCheck:
        return UpgradeCheck(shelf, self.ledger, self.library, self.specs)

    def model_named(self, name: str) -> Model:
        """The user's own may be in a folder that has been taken out of the library."""
        library, own = self.library, self.manager.status.model
        if model := (own if own and own.name == name else library.named(name)):
            return model
        raise library.not_found(name)

    def delete_model(self, path: Path) -> None:
        if self.remotes.models.owns(path):
            self.remotes.remove(path)
        else:
            if self.own_models.owns(path):
                self.manager.release_draft(path)
                self.manager.release(path)
            source = path.resolve()
            self.own_models.delete(path)
            self.repacks.remove(source)
        self.advisor.forget(path)
        if (self._preferences.get("last_model") or {}).get("path") == str(path):
            self._preferences.delete("last_model")
        for download in self.downloads.all():
            if download.path == path:
                self.downloads.cancel(download.address)

    def load_path(self, path: Path) -> None:
        self.load(self.library.at(path))

    def load(self, model: Model, options: Options | None = None) -> None:
        """Only a chat model's failure has a place on the page, so any other load is waited for."""
        load = self.manager.load_beside if model.facts.embeds else self.manager.load_in_background
        load(model, self.manager.usual_options(model) if options is None else options)

    def accept_recommended(self, model: Model, given: Options, summary: str) -> None:
        """`summary` is of the plan that the user was shown. A loaded model is loaded again."""
        if hold := self.manager.holds.get(model.path):
            raise hold.refusal(model, "its plan")
        advice = self.advisor.advise(model, given, self.manager.hardware_for_next_load())
        if not (found := self.recommender.recommend(advice)) or found.plan.summary != summary:
            raise LoadstoneError("That plan is no longer the one recommended. Look again.")
        self.advisor.accept(advice, found.plan)
        if (own := self.manager.own) and own.model.path == model.path:
            self.load(model, {**given, **OPEN})

    def remember_model(self, loaded: Loaded) -> None:
        if loaded.model.path in self.manager.holds:
            return  # the next start would have its plan without its lock
        last = {"path": str(loaded.model.path), "options": dict(loaded.options)}
        self._preferences.set("last_model", last)

    def load_last_model(self, given: Options) -> None:
        """Loads it in the background as it was loaded before, unless other options are `given`."""
        if not (last := self._preferences.get("last_model")):
            return
        try:
            earlier = dict.fromkeys(last["options"]) | parse_options(last["options"], self.specs)
            self.keep_name(model := self.library.at(Path(last["path"])))
            self.manager.load_in_background(model, {**earlier, **given})
        except LoadstoneError as error:
            self.manager.report_failure(f"The model used last could not be loaded. {error}")

"""Writes a receipt for each reply, and finds it again."""

import itertools
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.protocol import Generate
from loaders.settings import Setting
from modules.environments.environment import Environment
from modules.extensions.extension import Extension
from modules.library.inspection import Model
from modules.planning.plan import Plan
from modules.progress import Report
from modules.receipts.draft import Draft
from modules.receipts.hashes import Content, Hashes, contents_of
from modules.receipts.making import describe_load, describe_request
from modules.receipts.receipt import Making, Receipt
from modules.receipts.store import ReceiptStore
from modules.serving.backend import Backend
from modules.serving.loaded import Loaded
from modules.storage.budget import Budget
from modules.storage.records import Records

KEEP_TEXTS = ("chat", "run", "batch")  # the sources whose users expect it
DEFAULT_BUDGET = 2 * 2**30
BUDGET = Setting(float, "The most GiB that receipts may take, besides the chats' own.", 0.01, 2**20)
SAVES_BETWEEN_CHECKS = 1000


class Ledger:
    def __init__(
        self,
        own: ReceiptStore,
        chats: Sequence[ReceiptStore],
        hashes: Hashes,
        preferences: Records,
        probe: Callable[[], Hardware],
    ) -> None:
        self.own, self._chats, self.hashes = own, chats, hashes
        self.keeps_every_prompt = False
        self._budget = Budget(preferences, "receipt_budget", DEFAULT_BUDGET, BUDGET)
        self._probe = probe
        self._loads: WeakKeyDictionary[Backend, tuple[Making, list[Content]]] = WeakKeyDictionary()
        self._latest: tuple[list[object], Making] = [], {}  # a job's rows all have one making
        self._saves = itertools.count()

    @property
    def budget(self) -> int:
        """In bytes, for the receipts that are not a chat's."""
        return self._budget.bytes

    def set_budget(self, gib: object) -> None:
        self._budget.set(gib)
        self.own.shrink(self.budget)

    def describe(self, loaded: Loaded) -> Making:
        """As it was when it was loaded, though its files may have been replaced since."""
        return self._about(loaded)[0]

    def describe_whole(
        self, model: Model, plan: Plan, environment: Environment | None, report: Report
    ) -> Making:
        """As it is now, with its files' hashes, however long they take. It needs no worker."""
        for content in contents_of(model, plan).values():
            self.hashes.compute(content, report)
        return self.with_hashes(describe_load(model, plan, environment, self._probe()))

    def open(
        self,
        source: str,
        loaded: Loaded,
        request: Generate,
        preset: str,
        extensions: Sequence[Extension],
        *,
        keeps_prompt: bool = False,
    ) -> Draft:
        load, template = self.describe(loaded), loaded.backend.capabilities.template_sha256
        unseeded = request.sampling.but(seed=None)
        inputs: list[object] = [load, template, request.template, unseeded, preset]
        inputs += [(each, dict(each.settings)) for each in extensions]
        latest, making = self._latest
        if inputs != latest:
            making = load | describe_request(request, template, preset, extensions)
            self._latest = inputs, making
        keeps_texts = keeps_prompt or self.keeps_every_prompt or source in KEEP_TEXTS
        return Draft(source, request, making, keeps_texts)

    def file(self, receipt: Receipt, loaded: Loaded) -> None:
        """A chat saves its own, beside the message."""
        for content in self._about(loaded)[1]:
            self.hashes.compute_when_idle(content)
        if receipt.source != "chat":
            self.own.save(receipt)
            if next(self._saves) % SAVES_BETWEEN_CHECKS == 0:
                self.own.shrink(self.budget)

    def find(self, receipt_id: str) -> Receipt:
        receipt_id = receipt_id.strip().lower()
        stores = (self.own, *self._chats) if receipt_id.isalnum() and receipt_id.isascii() else ()
        if not (receipt := next(filter(None, (store.find(receipt_id) for store in stores)), None)):
            raise LoadstoneError(
                f"There is no receipt {receipt_id!r} in this data folder. A chat's receipts go "
                "with the chat, and the oldest of the others go when their budget is full.",
                "receipt_not_found",
            )
        return self.hashes.filled_in(receipt)

    def latest(self, limit: int) -> list[Receipt]:
        found = [each for store in (self.own, *self._chats) for each in store.newest(limit)]
        return [*map(self.hashes.filled_in, sorted(found, key=lambda each: -each.time)[:limit])]

    def last_on(self, loader: str) -> Receipt | None:
        found = (each for store in (self.own, *self._chats) for each in store.last_on(loader))
        return max(found, key=lambda receipt: receipt.time, default=None)

    def with_hashes(self, making: Making) -> Making:
        """Those that are known by now."""
        return self.hashes.added_to(making)

    def _about(self, loaded: Loaded) -> tuple[Making, list[Content]]:
        if not (about := self._loads.get(loaded.backend)):
            making = describe_load(loaded.model, loaded.plan, loaded.environment, self._probe())
            if loaded.draft:
                making["model"]["draft"] = loaded.draft.model.name
            about = making, list(contents_of(loaded.model, loaded.plan).values())
            self._loads[loaded.backend] = about
        return about

"""The app's side of the prefix cache: its budget, each worker's share, and deleting from it."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from loaders import prefix_files
from loaders.memory import MIB
from loaders.protocol import ForgetCaches, KeepCaches
from loaders.settings import Setting
from modules.files import code_digest
from modules.planning.probe import measure_ram
from modules.serving.loaded import Loaded
from modules.serving.prefix_keeper import PrefixKeeper
from modules.serving.room import Claim
from modules.serving.worker import WorkerBackend
from modules.storage.budget import GIB, Budget
from modules.storage.records import Records

DEFAULT_BUDGET = 8 * GIB
BUDGET = Setting(float, "The most GiB that the prefix cache may take. 0 turns it off.", 0, 2**20)
RESERVED_MIB = 512  # of free RAM, which it never counts on
RAM_SHARE = 1 / 3  # of the rest
BRIEF_MIB = 512  # of cache, which is copied in about half a second
REVIEW_SECONDS = 1.0  # between two looks at the free RAM


class PrefixCache:
    def __init__(
        self,
        folder: Path,
        preferences: Records,
        is_stored: Callable[[str], bool],
        describe: Callable[[Loaded], Mapping[str, Any]],
    ) -> None:
        """`is_stored` says whether a chat is still there, and `describe` gives a load's making."""
        self.folder = folder
        self._budget = Budget(preferences, "prefix_budget", DEFAULT_BUDGET, BUDGET)
        self._is_stored, self._describe = is_stored, describe
        self._lock = threading.Lock()  # over _reviewed
        self._reviewed: WeakKeyDictionary[PrefixKeeper, float] = WeakKeyDictionary()

    @property
    def budget(self) -> int:
        return self._budget.bytes

    @property
    def size(self) -> int:
        """On disk."""
        return sum(stat.st_size for stat in prefix_files.measure(self.folder).values())

    def set_budget(self, gib: object) -> None:
        self._budget.set(gib)
        for keeper in self._keepers():
            keeper.limit(self.budget)
        prefix_files.shrink(self.folder, self.budget)

    def clear(self) -> None:
        for keeper in self._keepers():
            keeper.forget_all()
        prefix_files.delete(prefix_files.files_of(self.folder))

    def forget(self, owner: str, *, spares_slot: bool = False) -> None:
        """A chat's caches, of every model. With no owner, those of no saved chat."""
        for keeper in self._keepers():
            keeper.forget(ForgetCaches(owner, spares_slot))
        prefix_files.delete(prefix_files.files_of(self.folder, owner))

    def keep_only(self, owners: Callable[[], Iterable[str]]) -> None:
        """A worker that was killed may have left the file of a chat that has gone."""
        if files := prefix_files.files_of(self.folder):  # first, so a new chat's is not among them
            stems = tuple(map(prefix_files.stem_of, owners()))
            prefix_files.delete(path for path in files if not path.name.startswith(stems))

    def enrol(self, loaded: Loaded) -> None:
        """A worker that is never enrolled keeps nothing."""
        worker, plan = loaded.backend, loaded.plan
        if isinstance(worker, WorkerBackend) and not (plan.deterministic or plan.embeds):
            worker.keeper = PrefixKeeper(worker, self._key(loaded), self._is_stored)
            with self._lock:
                self._reviewed[worker.keeper] = -REVIEW_SECONDS
            self.review(loaded)

    def review(self, loaded: Loaded) -> None:
        """Gives its worker a share of the RAM that is free now."""
        if not (keeper := getattr(loaded.backend, "keeper", None)):
            return
        with self._lock:
            if time.monotonic() - self._reviewed[keeper] < REVIEW_SECONDS:
                return
            self._reviewed[keeper] = time.monotonic()
        budget, plan = self.budget, loaded.plan
        spare_mib = max(0, measure_ram()[1] - Claim.of(loaded).unseen_ram - RESERVED_MIB)
        cache_mib = max(1, sum(device.cache for device in plan.placement.devices))
        # A copy on its way to the disk is soon freed, so it may take more than the share.
        most_tokens = min(plan.ctx_size, int(plan.ctx_size * spare_mib / 2 / cache_mib))
        ram = min(budget, int(spare_mib * RAM_SHARE) * MIB)
        brief_tokens = int(plan.ctx_size * BRIEF_MIB / cache_mib)
        folder = str(self.folder)
        keeper.allow(KeepCaches(ram, most_tokens, budget, folder, keeper.key, brief_tokens))

    def shed(self) -> None:
        """Frees the RAM, so that the next model is planned and admitted as if it had none."""
        for keeper in self._keepers():
            keeper.shed()

    def _keepers(self) -> list[PrefixKeeper]:
        with self._lock:
            return list(self._reviewed)

    def _key(self, loaded: Loaded) -> str:
        """Threads and speculation change no more in a cache than its own history does."""
        making = self._describe(loaded)
        parts = filter(None, (loaded.plan.codec, loaded.plan.loader.home))
        plan = {k: v for k, v in making["plan"].items() if k not in ("threads", "speculation")}
        stamps = [making[section]["stamp"] for section in ("model", "adapter") if section in making]
        extensions = [(code_digest(Path(each.folder), "**/*.py"), each.settings) for each in parts]
        software = [making[section] for section in ("loader", "hardware", "loadstone")]
        whole = json.dumps([stamps, plan, extensions, software], sort_keys=True)
        return hashlib.sha256(whole.encode()).hexdigest()[:24]

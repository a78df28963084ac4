"""Knows the key, and which browsers have shown it.

A browser sends its cookies to every port of a host, so the cookie is a random pass that says
nothing of the key. Passes are stored signed with the key: the database lets nobody in, and a new
key signs every browser out.
"""

import hmac
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from modules.api.guesses import Guesses
from modules.storage.failures import StoreError
from modules.storage.records import Records

PASS_SECONDS = 30 * 24 * 3600
TICKET_SECONDS = 120
MOST_PASSES = 100


class Credentials:
    def __init__(self, key: str, records: Records) -> None:
        self._key, self._records = key.encode(), records
        self._passes: dict[str, float] = records.get("passes") or {}  # and when each lapses
        self._tickets: dict[str, float] = {}
        self._guesses, self._lock = Guesses(), threading.Lock()

    def has_key(self, shown: Sequence[str], address: str) -> bool:
        """Compares digests, so that the time taken tells neither its letters nor its length."""
        if not shown:
            return False
        self._guesses.check(address)
        key = self._signed(self._key.decode())
        if any(hmac.compare_digest(self._signed(text.strip()), key) for text in shown):
            return True
        self._guesses.note(address, shown)
        return False

    def issue_pass(self) -> str:
        token, now = secrets.token_urlsafe(32), time.time()
        with self._lock:
            current = [(name, end) for name, end in self._passes.items() if end > now]
            current.append((self._signed(token), now + PASS_SECONDS))
            self._passes = dict(current[-MOST_PASSES:])
            self._save()
        return token

    def revoke_pass(self, token: str) -> None:
        with self._lock:
            if self._passes.pop(self._signed(token), None):
                self._save()

    def is_pass(self, token: str) -> bool:
        return self._passes.get(self._signed(token), 0) > time.time()

    def issue_ticket(self) -> str:
        """For an address that signs a browser in once. Its history keeps nothing of use."""
        ticket = secrets.token_urlsafe(32)
        self._tickets[self._signed(ticket)] = time.time() + TICKET_SECONDS
        return ticket

    def take_ticket(self, ticket: str) -> bool:
        return self._tickets.pop(self._signed(ticket), 0) > time.time()

    def _save(self) -> None:
        # On a full disk a change lasts until a restart. Room is made from the page, so let them in.
        with suppress(StoreError):
            self._records.set("passes", self._passes)

    def _signed(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="replace"), "sha256").hexdigest()

"""Receipts in SQLite. A chat's are in its own database, and go with their messages."""

import json
import zlib

from loaders import protocol
from modules.receipts.receipt import Making, Receipt, Texts, Written, sha256
from modules.storage.database import Database

_APART = ("id", "making", "texts")
_FIND = """
    SELECT id, makings.value, details, texts FROM receipts JOIN makings USING (digest) WHERE {}
"""
_OLDEST = "SELECT rowid FROM receipts ORDER BY rowid LIMIT 100"
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class ReceiptStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._latest: tuple[Making | None, str, str] = None, "", ""

    @property
    def size(self) -> int:
        """Of its whole database, in bytes."""
        return self._database.run(_BYTES_IN_USE)[0][0] if self._database.exists else 0

    def save(self, receipt: Receipt) -> None:
        (making, digest), run = self._serialised(receipt.making), self._database.run
        details = {name: value for name, value in vars(receipt).items() if name not in _APART}
        texts = receipt.texts and _packed(receipt.texts)
        row = receipt.id, digest, json.dumps(details), texts
        with self._database.transaction():
            run("INSERT OR IGNORE INTO makings VALUES (?, ?)", (digest, making))
            run(
                "INSERT OR IGNORE INTO receipts (id, digest, details, texts) VALUES (?, ?, ?, ?)",
                row,
            )

    def cite(self, receipt_id: str, message_id: int) -> None:
        """In a chat's database, a receipt lasts as long as any message cites it."""
        query = "INSERT OR IGNORE INTO citations SELECT id, ? FROM messages WHERE id = ?"
        self._database.run(query, (receipt_id, message_id))

    def save_if_cited(self, receipt: Receipt) -> None:
        """Its message may have been deleted meanwhile."""
        with self._database.transaction():
            if self._database.run("SELECT 1 FROM citations WHERE receipt_id = ?", (receipt.id,)):
                self.save(receipt)

    def find(self, receipt_id: str) -> Receipt | None:
        return next(iter(self._where("id = ?", receipt_id)), None)

    def newest(self, limit: int) -> list[Receipt]:
        return self._where("1 ORDER BY receipts.rowid DESC LIMIT ?", limit)

    def last_on(self, loader: str) -> list[Receipt]:
        """One at most."""
        its = "SELECT digest FROM makings WHERE json_extract(value, '$.loader.id') = ?"
        newest = f"SELECT max(rowid) FROM receipts WHERE digest IN ({its})"
        return self._where(f"receipts.rowid = ({newest})", loader)

    def shrink(self, budget: int) -> None:
        """The oldest go first. A few at a time, so that no reply waits long to save its own."""
        run = self._database.run
        while self.size > budget and run("SELECT 1 FROM receipts LIMIT 1"):
            run(f"DELETE FROM receipts WHERE rowid IN ({_OLDEST})")

    def clear(self) -> None:
        """The disk gets its room back, and the journal keeps no text."""
        steps = "DELETE FROM makings", "DELETE FROM receipts", "VACUUM"
        for step in (*steps, "PRAGMA wal_checkpoint(TRUNCATE)") if self._database.exists else ():
            self._database.run(step)

    def _serialised(self, making: Making) -> tuple[str, str]:
        """With its digest. A job's rows all have one making."""
        if (latest := self._latest)[0] is not making:
            self._latest = latest = making, (text := json.dumps(making)), sha256(text)[:16]
        return latest[1:]

    def _where(self, clause: str, value: object) -> list[Receipt]:
        if not self._database.exists:
            return []
        return [_receipt(*row) for row in self._database.run(_FIND.format(clause), (value,))]


def _receipt(receipt_id: str, making: str, details: str, texts: bytes | None) -> Receipt:
    kept = _unpacked(texts) if texts else None
    return Receipt(receipt_id, making=json.loads(making), texts=kept, **json.loads(details))


def _packed(texts: Texts) -> bytes:
    return zlib.compress(
        protocol.encode(0, texts.request) + json.dumps(vars(texts.written)).encode()
    )


def _unpacked(data: bytes) -> Texts:
    request, _, rest = zlib.decompress(data).partition(b"\n")
    written = json.loads(rest)
    calls = tuple((name, arguments) for name, arguments in written["calls"])
    reply = Written(written["text"], written["reasoning"], calls, tuple(written["tokens"]))
    return Texts(protocol.decode(request)[1], reply)

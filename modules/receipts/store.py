"""Receipts in SQLite. A chat's are in its own database, and go with their messages."""

import json
import zlib

from loaders import protocol
from modules.receipts.receipt import Receipt, Texts, Written, sha256
from modules.storage.database import Database

_APART = ("id", "making", "texts")
_FIND = """
    SELECT id, makings.value, details, texts FROM receipts JOIN makings USING (digest) WHERE {}
"""
_OLDEST = "SELECT rowid FROM receipts ORDER BY rowid LIMIT 1000"
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class ReceiptStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, receipt: Receipt, message_id: int | None = None) -> None:
        making, run = json.dumps(receipt.making), self._database.run
        details = {name: value for name, value in vars(receipt).items() if name not in _APART}
        texts = receipt.texts and _packed(receipt.texts)
        row = receipt.id, (digest := sha256(making)[:16]), json.dumps(details), texts, message_id
        with self._database.transaction():
            if message_id is None or run("SELECT 1 FROM messages WHERE id = ?", (message_id,)):
                run("INSERT OR IGNORE INTO makings VALUES (?, ?)", (digest, making))
                run("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?)", row)

    def find(self, receipt_id: str) -> Receipt | None:
        return next(iter(self._where("id = ?", receipt_id)), None)

    def newest(self, limit: int) -> list[Receipt]:
        return self._where("1 ORDER BY receipts.rowid DESC LIMIT ?", limit)

    def shrink(self, budget: int) -> None:
        """The oldest go first. A few at a time, so that no reply waits long to save its own."""
        run = self._database.run
        while run(_BYTES_IN_USE)[0][0] > budget and run("SELECT 1 FROM receipts LIMIT 1"):
            run(f"DELETE FROM receipts WHERE rowid IN ({_OLDEST})")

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

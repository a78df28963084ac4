"""JSON and YAML, backups of both kinds, and a recovery."""

import itertools
import json

import yaml

from modules.parsing import parse_document
from modules.services import Services
from modules.storage.recovery import recover

TEXT = "The ferry runs at dawn, and again at dusk. " * 10


def parser(write):
    def prepare(size, _):
        data = write([{"keys": [f"k{n}"], "content": TEXT} for n in range(size)]).encode()
        return lambda: parse_document(data)

    return prepare


def with_chats(work):
    def prepare(size, folder):
        services, names = Services(folder / "data"), itertools.count()
        with services.store.transaction():
            for _ in range(size // 20):
                chat_id, parent_id = services.store.create_chat("A chat"), None
                for _ in range(20):
                    parent_id = services.store.append(chat_id, parent_id, "user", TEXT).id
        services.close()
        return lambda: work(services, folder / str(next(names)))

    return prepare


CASES = {
    "JSON entries": (2_000, parser(json.dumps)),
    "YAML entries": (500, parser(lambda entries: yaml.dump(entries, Dumper=yaml.CSafeDumper))),
    "Messages in an automatic backup": (2_000, with_chats(lambda s, _: s.database.backups.take())),
    "Messages in `export all`": (2_000, with_chats(lambda s, path: s.backups.write(path))),
    "Messages in a recovery": (2_000, with_chats(lambda s, _: recover(s.database))),
}

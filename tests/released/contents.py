"""All that a data folder and the files beside it hold, as the app reads them, in plain JSON.

A release keeps this with its folder. Later versions may add to it, but must give all of it.
"""

import json
from dataclasses import asdict

from modules.chat.exporting import as_json
from modules.evaluation.batch.output import Output
from modules.library.remote_models import read_remote
from modules.pinning.lockfile import read_lock


def made_by_the_user(services):
    """What a backup holds too."""
    gallery, presets, store = services.gallery, services.presets, services.store
    own = {path.stem for path in services.data.glob("*/*")}

    def chat(each):
        whole = store.whole(each)
        prompts = {message.id: store.prompt(message.id) for message in whole.messages}
        cited = [id_ for message in whole.messages for id_ in message.receipts]
        receipts = [asdict(services.ledger.find(id_)) | {"is_imported": None} for id_ in cited]
        return json.loads(as_json(whole, prompts)) | {"receipts": receipts}

    def cards(names, export):
        return {id_: json.loads(export(id_))["data"] for id_ in names if id_ in own}

    return _plain(
        {
            "chats": {each.id: chat(each) for each in store.chats()},
            "found": sorted(each.chat.id for each in services.archive.search("京", 9)),
            "usual_setup": asdict(services.archive.usual_setup),
            "characters": cards(gallery.characters(), gallery.export_character),
            "lorebooks": cards(gallery.books.names(), gallery.export_lorebook),
            "has_picture": bool(gallery.thumbnail("ivo")),
            "default_persona": asdict(gallery.users.get(None)),
            "lorebooks_in_every_chat": len(gallery.cast(None, None).lorebooks),
            "presets": {name: presets.values(name, None) for name in ("Mine", "Former")},
            "default_preset": presets.default,
            "notebooks": {n: services.notebooks.read(n).text for n in services.notebooks.names()},
            "comparisons": [each.as_json() for each in services.comparer.history.all()],
            "load_settings": services.advisor.saved_settings.values(),
            "extension": services.extensions.named("character_cards").settings["scan_depth"],
            "budgets": [services.ledger.budget, services.repacks.budget, services.prefixes.budget],
        }
    )


def contents(services, files):
    (output := Output(files / "answers.jsonl")).read(lambda _: True)
    remotes = services.remotes.models.paths()
    return {
        "user": made_by_the_user(services),
        "machine": _plain(
            {
                "receipts": [asdict(each) for each in services.ledger.own.newest(9)],
                "tables": [asdict(each) for each in services.tables.tables()],
                "remotes": {name: asdict(read_remote(path)) for name, path in remotes.items()},
                "lock": read_lock(files / "loadstone.lock").making,
                "job": output.settings(),
                "records": dict(services.database.run("SELECT kind, 1 FROM records")),
            }
        ),
    }


def _plain(value):
    return json.loads(json.dumps(value))

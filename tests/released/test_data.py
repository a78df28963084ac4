"""Every release's data folder opens whole. If one fails, mend the code: the zips never change."""

import json
import shutil
from contextlib import closing

import pytest

from modules import VERSION
from modules.services import Services
from modules.storage.recovery import recover
from tests.released.contents import contents, made_by_the_user
from tests.support.released import RELEASED


@pytest.fixture(params=sorted(RELEASED.glob("data-*.zip")), ids=lambda path: path.stem)
def top(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def expected(top):
    return json.loads((top / "contents.json").read_bytes())


def without_additions(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_additions(now[name], then[name]) for name in now if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [*map(without_additions, now, then)]
    return now


def test_this_version_has_left_one():
    assert (RELEASED / f"data-{VERSION}.zip").exists(), "Run `python -m tests.released.make_data`."


@pytest.mark.parametrize("from_automatic_backup", [False, True])
def test_all_that_it_held_is_there_and_it_can_be_used(top, from_automatic_backup):
    with closing(Services(top / "data")) as services:
        if from_automatic_backup:
            services.database.close()
            services.database.path.unlink()
            recover(services.database)
    with closing(Services(top / "data")) as services:
        then = expected(top)
        assert without_additions(contents(services, top / "files"), then) == then
        assert services.gallery.problems() == []

        (chat,) = (each for each in services.store.chats() if each.title == "Cut short")
        *_, question, cut = services.conversations.messages(chat.id, 9)
        assert (question.content, cut.content, cut.status) == ("And back?", "At du", "failed")
        services.store.append(chat.id, cut.id, "user", "Years later")
        assert services.archive.search("years", 9)[0].chat.id == chat.id
        services.database.check(with_search=True)


def test_its_backup_and_its_exports_import(top):
    with closing(Services(top / "empty")) as services:
        assert services.importer.import_paths([top / "files" / "backup.zip"]).skipped == []
        then = expected(top)["user"]
        assert without_additions(made_by_the_user(services), then) == then
    with closing(Services(top / "another")) as services:
        outcome = services.importer.import_paths([top / "files/card.png", top / "files/chat.json"])
        assert [each.name for each in outcome.imported] == ["Ivo", "Cut short"]

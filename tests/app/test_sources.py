"""Which commit a model is, after a download or in the Hugging Face cache."""

import hashlib
import os

import pytest

from loaders.errors import LoadstoneError
from modules.library.address import parse_address
from modules.library.sources import Source, note_for, source_of
from modules.receipts.hashes import Content


@pytest.fixture
def get(services, hub, tiny_llama, monkeypatch):
    hub.add_folder("o/m", tiny_llama)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)

    def download(text="o/m", report=lambda _: None):
        return services.library.at(services.own_models.download(parse_address(text), report))

    return download


def source(model):
    return source_of(model.path, Content.of_model(model).files)


def test_a_branch_that_moves_during_a_download_still_gives_one_commit(get, hub):
    first, files = hub.commit("o/m"), hub.branches["o/m", "main"]

    def push(progress):
        if progress.fraction:
            hub.add("o/m", {name: data + b" " for name, data in files.items()})

    model = get(report=push)
    assert hub.commit("o/m") != first
    assert {name: (model.path / name).read_bytes() for name in files} == files
    assert source(model) == Source("o/m", first)

    pinned = get(f"o/m:{first}")
    assert (pinned.name, source(pinned)) == (f"o/m@{first[:8]}", Source("o/m", first))
    with pytest.raises(LoadstoneError, match="o/m has no commit 'ffff"):
        get(f"o/m:{'f' * 40}")


def test_a_download_is_not_read_again_for_its_hash(get, services):
    model, hashes = get(), services.ledger.hashes
    noted = hashes.compute(Content.of_model(model), lambda _: pytest.fail("it was read"))
    os.utime(model.files[0], (1, 1))
    reports = []
    assert hashes.compute(Content.of_model(model), reports.append) == noted
    assert reports


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: (folder / "config.json").write_text(
            (folder / "config.json").read_text() + " "
        ),
        lambda folder: (folder / "added_tokens.json").write_text("{}"),
        lambda folder: (folder / "generation_config.json").unlink(),
        lambda folder: note_for(folder).write_text('{"files": 1}'),
    ],
)
def test_a_changed_model_claims_no_commit(get, services, change):
    model = get()
    (model.path / "notes.md").write_text("This changes no answer.")
    assert source(model)
    change(model.path)
    assert source(services.library.at(model.path)) is None


def test_a_mirror_that_gives_no_commit_still_serves(get, hub):
    hub.is_mirror = True
    assert source(get()) == Source("o/m", "")


def test_a_gguf_file_has_its_own_note_which_goes_with_it(services, hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    hub.add("o/g", {"q/a.gguf": b"a" * 2000, "q/b.gguf": b"b" * 2000})
    own, pages = services.own_models, "hf.co/o/g/blob/main/q"
    a, b = (own.download(parse_address(f"{pages}/{n}.gguf"), lambda _: None) for n in "ab")
    own.delete(a)
    assert source_of(b, [b]) == Source("o/g", hub.commit("o/g"), "q/b.gguf")
    own.delete(b)
    assert not (own.folder / "o").exists()


@pytest.mark.skipif(os.name == "nt", reason="it makes links")
def test_the_hub_cache_tells_by_its_path_unless_a_file_was_edited(tmp_path):
    entry, commit = tmp_path / "models--o--my--model", "ab" * 20
    snapshot = entry / "snapshots" / commit
    blob = entry / "blobs" / hashlib.sha1(b"blob 2\0{}").hexdigest()
    for folder in (snapshot, blob.parent):
        folder.mkdir(parents=True)
    blob.write_text("{}")
    (config := snapshot / "config.json").symlink_to(blob)
    assert source_of(snapshot, [config]) == Source("o/my--model", commit)
    (added := snapshot / "added_tokens.json").write_text("{}")
    assert source_of(snapshot, [config, added]) is None
    config.write_text("{ }")
    assert source_of(snapshot, [config]) is None

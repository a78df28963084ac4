import json
import queue
import random
import shutil
import stat
import threading
from types import SimpleNamespace

import pytest

from loaders.errors import LoadstoneError
from modules.library import download as download_module
from modules.library.address import Address, parse_address
from modules.library.hub import Hub
from modules.library.offers import list_offers
from modules.library.own_models import OwnModels
from modules.services import Services
from tests.support.models import LLAMA_13B, safetensors_bytes, write_gguf
from tests.support.product import wait_until

FILES = {"config.json": b"{}", "model.safetensors": random.Random(0).randbytes(400_000)}
FIRST, SECOND = Address("o/first"), Address("o/second")


@pytest.fixture
def start_app(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    hub.add(FIRST.repo, FILES)
    hub.add(SECOND.repo, FILES)
    return lambda: Services(tmp_path)


def states(downloads):
    return [each.state for each in downloads.all()]


def halfway(app, hub):
    """Starts both downloads, and returns with the first held in the middle of its weights."""
    hub.gate = threading.Event()
    app.downloads.start(FIRST)
    app.downloads.start(SECOND)
    wait_until(lambda: (app.downloads.all()[0].progress.fraction or 0) > 0.3)
    assert states(app.downloads) == ["running", "queued"]


def test_a_paused_download_gives_way_and_resumes_after_a_restart(start_app, hub):
    halfway(app := start_app(), hub)
    app.downloads.pause(FIRST)
    hub.gate.set()
    wait_until(lambda: states(app.downloads) == ["paused", "done"])
    assert list(app.library.paths()) == [SECOND.repo]

    downloads = start_app().downloads
    assert [(each.address, each.state) for each in downloads.all()] == [(FIRST, "paused")]
    hub.fetches.clear()
    downloads.start(FIRST)
    wait_until(lambda: states(downloads) == ["done"])
    assert (downloads.all()[0].path / "model.safetensors").read_bytes() == FILES[
        "model.safetensors"
    ]
    assert all(start > 0 for _, start in hub.fetches)
    assert start_app().downloads.all() == []


def test_cancelling_deletes_what_has_arrived(start_app, hub, tmp_path):
    halfway(app := start_app(), hub)
    app.downloads.cancel(FIRST)
    wait_until(lambda: states(app.downloads) == ["running"], 30)  # though the line has stalled
    hub.gate.set()
    wait_until(lambda: states(app.downloads) == ["done"])
    assert [path.parent.name for path in tmp_path.rglob("model.safetensors*")] == ["second"]
    assert start_app().downloads.all() == []


def test_a_hub_that_does_not_list_its_files_does_not_hold_up_a_pause(start_app, monkeypatch):
    asked, downloads = queue.SimpleQueue(), start_app().downloads
    monkeypatch.setattr(Hub, "snapshot", lambda *_: asked.put(1) or threading.Event().wait())
    downloads.start(FIRST)
    downloads.start(SECOND)
    asked.get(timeout=30)
    downloads.pause(FIRST)
    wait_until(lambda: states(downloads) == ["paused", "running"], 30)
    downloads.pause(SECOND)


@pytest.mark.known_fault("after a full disk, retries fail until a restart")
def test_a_disk_too_full_for_the_queue_lets_a_cancel_free_it(start_app, hub, tmp_path):
    halfway(app := start_app(), hub)
    for address in (SECOND, FIRST):
        app.downloads.pause(address)
    wait_until(lambda: not app.downloads._running)
    app.database.run("PRAGMA query_only = ON")
    for refused in (app.downloads.start, app.downloads.cancel):
        with pytest.raises(LoadstoneError, match=r"loadstone\.db"):
            refused(FIRST)
    assert not list(tmp_path.rglob("model.safetensors*"))
    app.database.run("PRAGMA query_only = OFF")
    hub.gate.set()
    app.downloads.start(SECOND)
    wait_until(lambda: states(app.downloads) == ["done"])


def test_a_failure_is_shown_and_holds_up_nothing(start_app):
    downloads = start_app().downloads
    downloads.start(Address("o/absent"))
    downloads.start(FIRST)
    wait_until(lambda: states(downloads) == ["failed", "done"])
    assert downloads.all()[0].message == "The hub has no model o/absent. Check the name."


def test_the_meter_gives_speed_and_time_left_for_new_bytes_only(monkeypatch):
    clock, reports, mib = iter([0, 2]), [], 2**20
    meter = download_module.Meter("Downloading", 1000 * mib, reports.append)
    monkeypatch.setattr(download_module, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    meter.start_file(100 * mib)
    meter.update(280 * mib)
    meter.update(300 * mib)
    assert reports[-1].detail == "400 MiB of 1000 MiB, 10.0 MiB/s, 0:01:00 left"


def test_a_saved_token_is_private_and_opens_a_gated_model(start_app, hub, tmp_path):
    own, hub.token = start_app().own_models, "hf_marker"
    with pytest.raises(LoadstoneError, match="needs a token"):
        own.download(FIRST, print)
    own.set_token(" hf_marker\n")
    assert start_app().own_models.download(FIRST, print).is_dir()
    assert stat.S_IMODE((tmp_path / "hub_token").stat().st_mode) == 0o600
    with pytest.raises(LoadstoneError, match="not a token"):
        own.set_token("a\r\nX-Marker: 1")
    own.set_token("")
    assert not own.has_token


def test_every_branch_and_quantisation_is_described_from_its_headers(hub, tmp_path):
    sizes = {"{}.block_count": 2, "{}.embedding_length": 64, "{}.attention.head_count": 2}
    tokens = [f"token{number}" for number in range(40_000)]
    gguf = write_gguf(tmp_path / "m.gguf", keys=sizes, tokens=tokens).read_bytes()
    parts = {f"Q8/m-0000{part}-of-00002.gguf": gguf for part in (1, 2)}
    hub.add("o/m", {"m.Q4_0.gguf": gguf, "mmproj.gguf": gguf, **parts})
    exl2 = safetensors_bytes({"model.layers.0.q_weight": ("U8", 900_000)})
    hub.add(
        "o/m", {"config.json": json.dumps(LLAMA_13B).encode(), "output.safetensors": exl2}, "4bpw"
    )
    hub.add("o/m", {"README.md": b""}, "empty")

    split, whole, branch = list_offers(Hub(hub.url), Address("o/m"))
    assert (split.label, split.size, whole.label, whole.size) == (
        "Q8/m",
        2 * len(gguf),
        "m.Q4_0",
        len(gguf),
    )
    assert (whole.facts.shape.vocabulary, len(whole.facts.shape.layers)) == (40_000, 2)
    assert split.facts.weights.total == pytest.approx(split.size)
    assert (branch.label, branch.facts.format) == ("branch 4bpw", "exl2")
    assert hub.bytes_sent < len(gguf) + len(exl2)
    pasted = parse_address("hf.co/o/m/blob/main/Q8/m-00002-of-00002.gguf")
    assert list_offers(Hub(hub.url), pasted) == [split]


def test_with_no_search_and_no_branch_list_the_rest_works(hub, tiny_llama):
    hub.add_folder("o/tiny", tiny_llama)
    assert Hub(hub.url).search("TIN") == [("o/tiny", 7)]
    hub.is_mirror = True
    with pytest.raises(LoadstoneError, match="Paste a model's id"):
        Hub(hub.url).search("tiny")
    assert [offer.facts.format for offer in list_offers(Hub(hub.url), Address("o/tiny"))] == [
        "safetensors"
    ]


def test_a_gated_model_shows_its_size_and_what_it_needs(hub):
    hub.add("o/m", FILES)
    hub.refusal = 403, "GatedRepo"
    (offer,) = list_offers(Hub(hub.url), Address("o/m"))
    assert (offer.size, offer.facts) == (400_002, None)
    assert "Accept its terms" in offer.problem


def test_deleting_takes_one_model_and_nothing_of_other_apps(tmp_path, tiny_llama):
    own = OwnModels(tmp_path / "data")
    folder = shutil.copytree(tiny_llama, own.folder / "o/m")
    write_gguf(folder / "m.gguf", split_max_tensors=2)
    theirs = write_gguf(tmp_path / "theirs/t.gguf")
    (own.folder / "linked").symlink_to(theirs.parent)
    for path in (theirs, own.folder / "linked/t.gguf", own.folder):
        with pytest.raises(LoadstoneError, match="does not delete"):
            own.delete(path)
    own.delete(folder)
    assert [path.suffix for path in folder.iterdir()] == [".gguf", ".gguf"]
    own.delete(folder / "m-00001-of-00002.gguf")
    own.delete(own.folder / "linked")
    assert (list(own.folder.iterdir()), theirs.exists()) == ([], True)


def test_a_real_download(tmp_path):
    app, address = Services(tmp_path), Address("HuggingFaceTB/SmolLM2-135M-Instruct")
    (offer, *_) = list_offers(app.own_models.hub, address)
    model = app.library.at(app.own_models.download(address, lambda _: None))
    assert offer.size == sum(path.stat().st_size for path in model.path.glob("[!.]*"))
    assert offer.facts.shape == model.facts.shape
    assert offer.facts.weights.total == pytest.approx(model.facts.weights.total, rel=0.001)
    app.delete_model(model.path)
    assert app.library.paths() == {}

import errno
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from loaders.errors import LoadstoneError
from modules.library import sources
from modules.library.address import Address, parse_address
from modules.library.catalog import Library
from modules.library.download import download_model
from modules.library.hub import Hub
from modules.library.offers import choose_files
from modules.library.own_models import OwnModels
from modules.progress import Cancelled
from tests.support.models import write_gguf

SHARDS = [f"model-0000{part}-of-00003.safetensors" for part in (1, 2, 3)]
FILES = {"config.json": b"{}"} | {name: random.Random(name).randbytes(400_000) for name in SHARDS}


@pytest.fixture
def get(hub, tmp_path):
    hub.add("o/m", FILES)

    def download(text="o/m", report=lambda _: None):
        return download_model(parse_address(text), tmp_path / "models", report, Hub(hub.url))

    return download


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.known_fault("a branch, a file and a page address are confused")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" o/m\n", ("o/m", "main", "")),
        ("o/m:4.0bpw", ("o/m", "4.0bpw", "")),
        ("hf.co/o/m/discussions/3", ("o/m", "main", "")),
        ("hf.co/o/m/raw/dev/config.json", ("o/m", "dev", "config.json")),
        ("hf.co/o/m?show_file_info=m-Q8_0.gguf", ("o/m", "main", "m-Q8_0.gguf")),
        ("huggingface.co/o/m/", ("o/m", "main", "")),
        ("https://huggingface.co/o/m/tree/4.0bpw", ("o/m", "4.0bpw", "")),
        ("https://huggingface.co/o/m/blob/main/a.gguf?download=true", ("o/m", "main", "a.gguf")),
        (
            "https://hf.co/o/m/resolve/refs%2Fpr%2F1/Q4/a%20b.gguf",
            ("o/m", "refs/pr/1", "Q4/a b.gguf"),
        ),
    ],
)
def test_addresses(text, expected):
    assert parse_address(text) == Address(*expected)


@pytest.mark.known_fault("an empty model name crashes the download button")
@pytest.mark.parametrize("text", ["", "  ", "/", "m", "../m", "o/m/x", "https://huggingface.co/"])
def test_a_bad_address_gets_a_one_line_hint(text):
    with pytest.raises(LoadstoneError, match=r"^Give a model as owner/name.*$"):
        parse_address(text)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("config.json model.safetensors pytorch_model.bin own.py onnx/a.json a.gguf", 2),
        ("config.json gptq_model-4bit-128g.bin training_args.bin", 2),
        ("config.json pytorch_model.bin training_args.bin", 2),
        ("m-Q4_K_M.gguf m-Q8_0.gguf m-F16.gguf mmproj-Q4_K_M.gguf config.json", 1),
    ],
)
def test_one_copy_of_the_weights_is_taken_and_no_code(names, chosen):
    assert choose_files(names.split(), Address("o/m")) == names.split()[:chosen]


def test_a_download_reports_progress_and_is_not_repeated(get, hub):
    reports = []
    assert contents(get(report=reports.append)) == FILES
    fractions = [report.fraction for report in reports if report.fraction]
    assert (fractions, fractions[-1]) == (sorted(fractions), 1)
    hub.fetches.clear()
    get()
    assert hub.fetches == []


@pytest.mark.known_fault("a cut download is reported done with shards missing")
@pytest.mark.parametrize("honours_range", [True, False])
def test_a_cut_file_is_resumed_or_restarted(get, hub, honours_range):
    hub.cuts[SHARDS[1]], hub.honours_range = 1, honours_range
    assert contents(get()) == FILES
    assert [start for name, start in hub.fetches if name == SHARDS[1]] == [0, 200_000]


def test_an_unfinished_download_is_not_in_the_library_and_resumes(get, hub, tmp_path):
    def stop_halfway(progress):
        if (progress.fraction or 0) > 0.5:
            raise Cancelled("The download")

    with pytest.raises(Cancelled):
        get(report=stop_halfway)
    assert Library([tmp_path / "models"]).paths() == {}
    hub.fetches.clear()
    assert contents(get()) == FILES
    assert (SHARDS[0], 0) not in hub.fetches
    assert (SHARDS[1], 0) not in hub.fetches


@pytest.mark.known_fault("a cut download is reported done with shards missing")
def test_a_wrong_hash_is_never_reported_done(get, hub, tmp_path):
    hub.corrupt.add(SHARDS[2])
    with pytest.raises(LoadstoneError, match=f"{SHARDS[2]} arrived .* wrong hash"):
        get()
    assert not (tmp_path / "models/o/m").exists()
    hub.corrupt.clear()
    assert contents(get()) == FILES


def test_downloading_again_mends_a_damaged_file(get):
    (get() / SHARDS[0]).write_bytes(b"cut")
    assert contents(get()) == FILES


@pytest.mark.known_fault("only one file of a split GGUF is taken")
def test_any_part_of_a_split_gguf_brings_all_of_them(get, hub, tmp_path):
    shards = write_gguf(tmp_path / "made/m.gguf", split_max_tensors=1).parent.iterdir()
    parts = {f"Q4/{path.name}": path.read_bytes() for path in sorted(shards)}
    hub.add("o/g", parts | {"Q8/m.gguf": b"x"})
    first, library = (
        get("hf.co/o/g/blob/main/Q4/m-00002-of-00003.gguf"),
        Library([tmp_path / "models"]),
    )
    assert [name for name, _ in hub.fetches] == list(parts)
    assert (list(library.paths().values()), first.name) == ([first], "m-00001-of-00003.gguf")
    assert len(library.at(first).files) == 3
    first.with_name("m-00003-of-00003.gguf").unlink()
    with pytest.raises(LoadstoneError, match=r"m-00003-of-00003\.gguf"):
        library.at(first)


@pytest.mark.known_fault("a branch, a file and a page address are confused")
def test_each_branch_has_a_folder_and_a_miss_lists_them(get, hub):
    hub.add("o/m", FILES, "4.0bpw")
    assert (get().name, get("o/m:4.0bpw").name) == ("m", "m@4.0bpw")
    with pytest.raises(LoadstoneError, match=r"no branch '5bpw'\. It has: main, 4\.0bpw"):
        get("o/m:5bpw")


@pytest.mark.known_fault("a gated repository gives a traceback")
@pytest.mark.parametrize(("status", "advice"), [(401, "needs a token"), (403, "Accept its terms")])
def test_a_gated_model_says_what_is_needed(get, hub, status, advice, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_marker")
    hub.refusal = status, "GatedRepo"
    with pytest.raises(LoadstoneError, match=advice) as caught:
        get()
    assert "hf_marker" not in str(caught.value)


@pytest.mark.known_fault("after a full disk, retries fail until a restart")
def test_space_is_checked_first(get, hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(LoadstoneError, match="needs 1 MiB more"):
        get()
    assert hub.fetches == []


@pytest.mark.known_fault("after a full disk, retries fail until a restart")
def test_a_download_resumes_after_a_full_disk(get, hub, monkeypatch):
    real_open = Path.open

    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def open_on_a_full_disk(path, mode="r", *rest, **options):
        file = real_open(path, mode, *rest, **options)
        if mode == "ab" and path.name.startswith(SHARDS[2]):
            file.write = lambda block, write=file.write: block and refuse(write(block[:1]))
        return file

    # In the middle of the weights, and then in the note of what has been fetched.
    for fault in (Path, "open", open_on_a_full_disk), (sources, "write_whole", refuse):
        hub.fetches.clear()
        with monkeypatch.context() as patch:
            patch.setattr(*fault)
            with pytest.raises(LoadstoneError, match="No space left"):
                get()
    assert contents(get()) == FILES
    assert hub.fetches == [(SHARDS[2], 1)]


@pytest.mark.known_fault("names become paths")
@pytest.mark.parametrize("name", ["../../../marker.gguf", "..\\marker.gguf", "/marker.gguf"])
def test_a_hubs_file_name_cannot_leave_the_library(get, hub, name):
    hub.add("o/m", {name: b"x"})
    with pytest.raises(LoadstoneError, match="cannot be used as a file name"):
        get()
    assert hub.fetches == []


@pytest.mark.parametrize(
    ("path", "chosen"),
    [
        ("", "config.json a.safetensors"),
        ("README.md", "config.json a.safetensors"),
        ("b.safetensors", "config.json b.safetensors"),
        ("4bpw", "4bpw/config.json 4bpw/output.safetensors"),
    ],
)
def test_an_address_picks_one_variant_or_folder(path, chosen):
    names = (
        "README.md config.json a.safetensors b.safetensors 4bpw/config.json 4bpw/output.safetensors"
    )
    assert choose_files(names.split(), Address("o/m", path=path)) == chosen.split()


@pytest.mark.parametrize(("path", "cause"), [("nope", "has no nope"), ("", "old GGML format")])
def test_what_cannot_be_fetched_is_not_replaced_by_something_else(path, cause):
    with pytest.raises(LoadstoneError, match=cause):
        choose_files(["config.json", "m.ggmlv3.q4_0.bin"], Address("o/m", path=path))


def test_an_update_sets_aside_edits_and_old_weights(get, hub):
    hub.add("o/m", {"config.json": b"{}", "model.safetensors": b"old"})
    (get() / "config.json").write_bytes(b"mine")
    hub.add("o/m", FILES)
    assert contents(get()) == FILES | {
        "config.json.replaced": b"mine",
        "model.safetensors.replaced": b"old",
    }


def test_a_bad_line_is_borne_for_as_long_as_bytes_arrive(get, hub):
    hub.cuts[SHARDS[0]] = 8
    assert contents(get()) == FILES


def test_cancelling_during_the_last_check_installs_nothing(get, hub, tmp_path):
    def cancel(progress):
        if progress.stage.startswith("Checking") and len(hub.fetches) == len(FILES):
            raise Cancelled("The download")

    with pytest.raises(Cancelled):
        get(report=cancel)
    assert not (tmp_path / "models/o/m").exists()


def test_discarding_leaves_a_running_download_alone(get, tmp_path):
    assert (
        contents(get(report=lambda _: OwnModels(tmp_path).discard_partial(Address("o/m")))) == FILES
    )

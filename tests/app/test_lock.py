"""Lock a model, change each thing, and see it rebuilt or refused."""

import json
import shutil
from contextlib import chdir
from dataclasses import replace

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Message
from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.cli.main import main
from modules.pinning.lockfile import read_lock
from modules.pinning.rebuilding import Rebuilder
from modules.services import Services
from tests.support.hub import MockHub

FLAGS = ("--loader", "llama.cpp", "--threads", 1, "--ctx-size", 256, "--deterministic")
ASK = ("Hi", "--seed", 7, "--max-tokens", 12, "--json")


@pytest.fixture(scope="module")
def locked(tiny_llama, tmp_path_factory):
    """A lock of a model from the hub, whose branch has moved on since."""
    folder = tmp_path_factory.mktemp("locked")
    (presets := folder / "data/presets").mkdir(parents=True)
    (presets / "Mine.yaml").write_text("temperature: 1.7\ntop_k: 30")
    with MockHub() as hub, pytest.MonkeyPatch.context() as patch, chdir(folder):
        patch.setenv("HF_ENDPOINT", hub.url)
        hub.add_folder("o/m", tiny_llama)
        assert (
            main(["lock", "o/m", *map(str, FLAGS), "--preset", "mine", "--data-dir", "data"]) == 0
        )
        hub.add("o/m", {k: v + b" " for k, v in hub.branches["o/m", "main"].items()})
        yield folder / "loadstone.lock", hub


@pytest.fixture
def loadstone(capsys, services):
    def run(*words, data=services.data):
        capsys.readouterr()
        status = main([*map(str, words), "--data-dir", str(data)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def edited(locked, tmp_path):
    def edit(**changes):
        document = json.loads(locked[0].read_text())
        for name, value in changes.items():
            *outer, last = name.split("__")
            section = document
            for each in outer:
                section = section[each]
            section[last] = value
        (path := tmp_path / "edited.lock").write_text(json.dumps(document))
        return path

    return edit


def rebuild(services, path, named=None, **given):
    parts = services.replies, services.advisor, services.own_models
    return Rebuilder(read_lock(path), *parts, lambda _: None).rebuild(named, given, {})


def test_an_empty_data_folder_gets_the_locked_commit_and_the_same_reply(
    locked, loadstone, services
):
    path, _ = locked
    first = loadstone("run", "o/m", *ASK, *FLAGS, "--preset", "Mine", data=path.parent / "data")
    status, printed, said = loadstone("run", "--lock", path, *ASK, "--preset", "Mine")
    assert (status, "Warning" in said) == (0, False)
    assert json.loads(printed)["text"] == json.loads(first[1])["text"] != ""

    making = services.ledger.find(json.loads(printed)["receipt"]["id"]).making
    source = read_lock(path).making["model"]["source"]
    assert making["model"]["source"] == {"repo": "o/m", "commit": source["commit"], "path": ""}
    assert (making["preset"], making["sampling"]["temperature"]) == ("Mine", 1.7)
    assert str(path.parent) not in path.read_text()


def test_a_batch_is_locked_too(locked, loadstone, services, tmp_path):
    (rows := tmp_path / "in.csv").write_text("prompt\nHi\n")
    out = tmp_path / "out.jsonl"
    assert loadstone("batch", rows, "--max-tokens", 2, out, "--lock", locked[0])[0] == 0
    making = services.ledger.find(json.loads(out.read_text())["receipt"]).making
    assert (making["plan"]["ctx_size"], making["sampling"]["top_k"]) == (256, 30)


@pytest.mark.long
def test_bench_measures_the_locked_plan_and_compare_sets_it_against_another(
    locked, loadstone, tmp_path
):
    (text := tmp_path / "text.txt").write_text("The cat sat on the mat and looked at the dog. " * 3)
    shared = "--lock", locked[0], "--text", text, "--json"
    table = json.loads(loadstone("bench", *shared, "--only", "perplexity")[1])
    assert [(row["loader"], row["ctx_size"]) for row in table["rows"]] == [("llama.cpp", 256)]
    asked = "--prompts", text, "--max-tokens", 2, "--threads", 1, "--b", "ctx_size=128"
    sides = json.loads(loadstone("compare", *shared, *asked)[1])["sides"]
    assert [side["making"]["plan"]["ctx_size"] for side in sides] == [256, 128]


def test_only_a_lock_lets_the_model_be_left_out(loadstone, capsys):
    with pytest.raises(SystemExit, match="2"):
        loadstone("run", "Hi")
    assert "required: TEXT" in capsys.readouterr().err


def test_a_lock_is_not_overwritten_unasked(locked, loadstone):
    before = locked[0].read_bytes()
    status, _, said = loadstone("lock", "o/m", "--output", locked[0])
    assert (status, "--force" in said, locked[0].read_bytes()) == (2, True, before)


def test_each_contradiction_is_named_before_anything_is_fetched(
    locked, edited, loadstone, tmp_path
):
    (template := tmp_path / "t.jinja").write_text("{{ messages }}")
    agreeing = "--loader llamacpp --top-k 30 --gpu-layers 0 --dry-base 1.75 --max-tokens 3"
    contradicting = {"--ctx-size": 128, "--threads": 2, "--quantise": "8bit", "--temperature": 1}
    contradicting |= {"--seed": 2, "--stop": "x", "--dry-multiplier": 1, "--preset": "Precise"}
    contradicting |= {"--lora": "a.gguf", "--chat-template": template, "--deterministic": "false"}
    words = [*agreeing.split(), *(word for pair in contradicting.items() for word in pair)]
    fetches = len(locked[1].fetches)
    status, _, said = loadstone("run", "Hi", "--lock", edited(sampling__seed=1), *words)
    assert {line.split()[0] for line in said.splitlines()[1:]} == contradicting.keys()
    assert (status, len(locked[1].fetches)) == (2, fetches)


def test_every_difference_is_said_at_once(edited, services, folder):
    path = edited(
        plan__converter=1,
        loader__packages__numpy="1.0",
        loader__packages__leftpad="1.0",
        loader__build="prebuilt abacus",
        extensions__absent={"code": "0", "settings": {}},
        extensions__phrase_ban={"code": "0", "settings": {}},
        extensions__dry_xtc=None,
    )
    path.write_text(path.read_text().replace('"dry_xtc": null, ', ""))
    services.extensions.configure("character_cards", {"system_prompt": "hunter2"})
    (folder / "config.json").write_text((folder / "config.json").read_text() + " ")
    with pytest.raises(LoadstoneError) as refusal:
        rebuild(services, path, services.library.at(folder))
    for part in (
        "plan.converter was 1",
        "needs the prebuilt abacus build",
        "packages that llama.cpp does not use: leftpad",
        "extension absent, which is not installed",
        "Add --extensions phrase_ban",
        "dry_xtc is on, and is not in the lock",
        'is now "sha256:',
        f"The model {folder} has the hash",
    ):
        assert part in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
    assert not services.extensions.is_enabled("phrase_ban")


def test_a_model_is_found_by_its_hash_whatever_it_is_called(edited, services, tiny_llama):
    path = edited(model__source=None, model__path="models/tiny")
    with pytest.raises(LoadstoneError, match="No model here has the hash of o/m"):
        rebuild(services, path)
    beside = shutil.copytree(tiny_llama, path.parent / "tiny")
    assert rebuild(services, path).model.path == beside
    renamed = shutil.copytree(tiny_llama, services.own_models.folder / "renamed")
    (beside / "added_tokens.json").write_text("{}")
    assert rebuild(services, path).model.path == renamed


def test_a_download_with_another_hash_is_refused(edited, services):
    with pytest.raises(LoadstoneError, match=r"has the hash \w+, and o/m had 000000000000"):
        rebuild(services, edited(model__sha256="0" * 64))


def test_other_hardware_and_a_newer_loadstone_only_warn(edited, services):
    changes = {"hardware__cpu": "z80", "loadstone__version": "0.0.1"}
    changes |= {"extensions__dry_xtc__code": "0", "plan__deterministic": False}
    rebuilt = rebuild(services, edited(**changes, plan__threads=None), threads=2)
    assert [each.split(" was ")[0] for each in rebuilt.warnings] == [
        "The extension dry_xtc.code",
        "hardware.cpu",
        "loadstone.version",
    ]
    assert rebuilt.hold.options["threads"] == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"plan__gpu_layers": [1, 1]}, r"plan.gpu_layers was \[1, 1\]"),
        ({"plan__repack": "approximate"}, 'plan.repack was "approximate"'),
        ({"plan__trust_remote_code": True}, "plan.trust_remote_code was true, and is now absent"),
        ({"plan__nodes": 2}, "plan.nodes was 2, and is now absent"),
        ({"plan__ctx_size": 1}, "ctx_size must be"),
        ({"loader__id": "abacus"}, "There is no loader 'abacus'"),
        ({"sampling__warp": 9}, "samplers that this Loadstone lacks: warp"),
        ({"sampling__top_p": 9}, "top_p must be"),
        ({"lock": 2, "more": 1}, "A newer Loadstone wrote it"),
        ({"port": 80}, "'port', which is no part of a lock"),
        ({"loader__index": "x"}, "'loader.index', which is no part of a lock"),
        ({"loader__packages": {"--pre": "1"}}, "must be a package's name"),
        *(
            ({"loader__packages__numpy": version}, "numpy must be an exact version")
            for version in ("1 --pre", "1\n--pre", "1.tar.gz", "1+a.zip", "1.*", "1 @ a", 1.1)
        ),
        ({"model__source__files": ["modeling.py"]}, "must be a file of weights"),
        ({"model__source__path": "a.gguf"}, "are not those of model.source.path"),
        ({"model__path": "/models"}, "must be a relative path"),
        ({"model__sha256": None}, "model.sha256 is missing"),
        ({"preset": "\x1b[2J"}, "must be one line of text"),
        ({"plan": []}, "plan must be a table"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused(locked, edited, tmp_path, change, cause):
    data = tmp_path if "model__source__path" in change else locked[0].parent / "data"
    with pytest.raises(LoadstoneError, match=cause):
        rebuild(Services(data), edited(**change))


def test_an_extension_is_never_run_from_a_path(edited, services, tmp_path):
    (extension := tmp_path / "stranger").mkdir()
    (extension / "app.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    path = edited(extensions={str(extension): {"code": "0", "settings": {}}})
    with pytest.raises(LoadstoneError, match="stranger, which is not installed"):
        rebuild(services, path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_lock_reads_the_same_however_it_was_saved(locked, tmp_path, encoding):
    text = locked[0].read_text().replace('"ctx_size": 256', '"ctx_size": "256"')
    (path := tmp_path / "saved.lock").write_text(text, encoding, newline="\r\n")
    assert read_lock(path).making == read_lock(locked[0]).making


def test_a_name_may_have_any_letters_and_spaces(edited):
    name = "Café\u00a0模型\u3000👨\u200d💻"
    assert read_lock(edited(preset=name)).making["preset"] == name


def test_an_adapter_is_held_to_its_hash(locked, edited, services, tmp_path):
    path = edited(adapter={"name": "tuned", "sha256": "0" * 64, "path": "tuned"})
    with pytest.raises(
        LoadstoneError, match=r"needs the adapter tuned\. Give its path with --lora"
    ):
        rebuild(services, path)
    (tmp_path / "tuned").mkdir()
    (tmp_path / "tuned/adapter_config.json").write_text("{}")
    with pytest.raises(LoadstoneError, match=r"The adapter \S+ has the hash 44136fa355b3"):
        rebuild(services, path)


def test_a_locked_model_comes_back_locked_or_not_at_all(edited, services):
    rebuilt, manager = (
        rebuild(services, edited(chat_template="{{ messages[0].content }} Locked")),
        services.manager,
    )
    model = rebuilt.model
    manager.holds[model.path] = rebuilt.hold
    services.advisor.save(model, {"ctx_size": 64, "quantise": "8bit"})
    with pytest.raises(
        LoadstoneError, match=r"locked by edited\.lock, so ctx_size cannot be changed"
    ):
        manager.load(model, {"ctx_size": 64})

    with pytest.raises(LoadstoneError, match="its plan cannot be changed"):
        services.accept_recommended(model, {}, "any")

    ask = Ask("api", (Message("user", "Hi"),), values={"top_k": 5})
    assert services.replies.render(ask, model).text.endswith("Locked")
    assert manager.status_of(model.path).loaded.plan.ctx_size == 256
    sampling = services.replies.settle(ask, model).sampling
    assert (sampling.temperature, sampling.top_k) == (1.7, 5)
    chosen = services.replies.settle(replace(ask, setup=Setup(preset="Recommended")), model)
    assert chosen.sampling.temperature != 1.7
    assert "edited.lock were not used" in chosen.warnings[0]

    manager.release(model.path)
    (model.path / "added_tokens.json").write_text("{}")
    with pytest.raises(LoadstoneError, match="has the hash"):
        services.replies.render(ask, model)


def test_a_model_outside_the_library_does_not_take_the_name_of_one_inside(services, folder):
    inside = shutil.copytree(folder, services.own_models.folder / folder.name)
    services.keep_name(outside := services.library.at(folder))
    assert services.model_named(outside.name).path == folder
    assert services.model_named(folder.name).path == inside

"""Extensions that bring a loader."""

import json
import re

import numpy as np
import pytest

from loaders.engines import kit
from loaders.errors import LoadstoneError
from loaders.plugins import import_part
from loaders.protocol import Generate, Load, Message
from loaders.runtime.engine import Run
from loaders.sampling import Sampling
from modules.cli.main import main
from modules.paths import ROOT
from tests.support.catalogue import add_extension
from tests.support.engines import open_engine
from tests.support.guide import write_examples, write_files
from tests.support.models import LLAMA_8B, described, machine
from tests.support.product import reply_from
from tests.support.wheels import write_wheel

APP = """import sys
from dataclasses import replace
from loaders.engines.kit import *
from loaders.settings import Setting
from modules.extensions.hooks import hook

def footprint(model, setup):
    return Footprint(model.weights, [0] * len(model.shape.layers), 0, 0)

def spec(id="guest", engine=EngineSpec("engine", borrows="llama.cpp"), **changes):
    usual = LoaderSpec(id, lambda *_: Fit(5, ["It can."]), footprint, engine)
    return replace(usual, **changes)

@hook
def loaders(settings):
    return {}
"""


def add_loaders(services, answer, **files):
    return add_extension(services, "mine", app_py=APP.format(answer), engine_py="", **files)


def rank(services, **options):
    return services.advisor.rank(described(LLAMA_8B), machine(), options)


def planned(services):
    return [plan.loader.id for plan in rank(services).plans]


@pytest.fixture
def example(services):
    write_examples("reference/extending-models.md", services.extensions.folder)
    services.extensions.reload()
    return services.extensions.folder / "numpy_llama"


def test_the_guide_names_the_whole_kit():
    text = (ROOT / "docs/reference/extending-models.md").read_text("utf-8")
    table = text.partition("### The names")[2].partition("###")[0]
    assert sorted(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == sorted(kit.__all__)


def test_the_guides_engine_computes_what_transformers_does(example, tiny_llama):
    request = Load("engine", str(tiny_llama), 64, 1)
    engine, tokens = import_part(example, "engine").open_engine(request, print), range(10, 50)
    (expected,) = open_engine("transformers", tiny_llama).forward([Run(0, tokens, 10)])
    assert engine.forward([Run(0, [*tokens[:30], 7, 7], 0)])[0].shape == (0, 512)
    assert engine.rewind(0, 30) == 30
    (logits,) = engine.forward([Run(0, tokens[30:], 10)])
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, expected, atol=0.01)


def test_the_guides_loader_answers_from_the_command_line(example, small_model, tmp_path):
    flags = "--loader", "numpy_llama", "--extensions", example, "--temperature", 0
    question = "What is the capital of France?"
    reply = reply_from(small_model, question, *flags, "--max-tokens", 8, data=tmp_path / "new")
    assert ("Paris" in reply["text"], reply["receipt"]["loader"]) == (True, "numpy_llama")


def test_a_borrower_is_listed_and_cannot_remove_its_lender(example, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LOADSTONE_CACHE", str(tmp_path / "cache"))
    flags = ["--data-dir", str(tmp_path / "new"), "--extensions", str(example)]
    assert main(["loaders", "--json", *flags]) == 0
    listed = {each["loader"]: each for each in json.loads(capsys.readouterr().out)["loaders"]}
    assert "in the environment of transformers" in listed["numpy_llama"]["status"]
    assert "It also runs numpy_llama." in listed["transformers"]["status"]
    assert main(["loaders", "remove", "numpy_llama", *flags]) == 2
    assert "Name that loader instead" in capsys.readouterr().err


def test_a_loader_comes_and_goes_and_its_loaded_model_stays(services, example, folder):
    model, options = services.library.at(folder), {"loader": "numpy_llama", "threads": 1}
    ours = planned(services)
    services.extensions.enable("numpy_llama", True)
    assert planned(services) == [*ours, "numpy_llama"]

    def turn_off(_):
        services.extensions.enable("numpy_llama", False)

    loaded = services.manager.load(model, options, turn_off)
    assert planned(services) == ours
    assert "It comes from the extension numpy_llama." in loaded.plan.reasons
    with pytest.raises(LoadstoneError, match=r"numpy_llama: The extension .* is no longer on"):
        services.manager.load(model, options)
    request = Generate((Message("user", "Hi"),), Sampling(max_tokens=3, temperature=0))
    at_once = [loaded.backend.generate(request) for _ in range(2)]  # it has only one slot
    assert [list(events)[-1].completion_tokens for events in at_once] == [3, 3]
    assert services.advisor.verdicts.get(model, loaded.plan) == "sound"
    write_files(example, {"engine.py": "# changed"})
    assert services.advisor.verdicts.get(model, loaded.plan) is None


def test_a_loader_follows_its_extensions_settings(services):
    answer = "[spec(assess=lambda *_, rank=settings['rank']: Fit(rank, [], defaults=settings))]"
    add_loaders(services, answer, extension_yaml="settings: {rank: {type: int, default: 1}}")
    assert planned(services)[-1] == "guest"
    services.extensions.configure("mine", {"rank": 99})
    first = rank(services).plans[0]
    assert (first.loader.id, first.load_request("model").settings) == ("guest", {"rank": 99})


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("None", "A loader must be of the type LoaderSpec, not None."),
        ("spec('transformers')", "The name transformers is taken."),
        ("spec('hf')", "The name hf is taken."),
        ("spec('sound')", "The name sound is taken."),
        ("spec(aliases=['hqq'])", "The name hqq is taken."),
        *((f"spec({name!r})", "is taken") for name in ("app", "dev", "torch", "nul", "com1")),
        *((f"spec({name!r})", "A loader's id is") for name in ("../up", "a/b", "", "Big", "a\n")),
        ("spec(7)", "LoaderSpec.id must be"),
        ("spec(assess=None)", "LoaderSpec.assess must be"),
        ("spec(settings={'seed': Setting(int, '')})", "belong in extension.yaml"),
        ("spec(engine='engine')", "LoaderSpec.engine must be"),
        ("spec(engine=EngineSpec('absent'))", "has no module 'absent'"),
        ("spec(engine=EngineSpec('../mine/engine'))", "has no module"),
        ("spec(engine=EngineSpec('engine'))", "needs pins in requirements/guest.txt"),
        ("spec(engine=EngineSpec('engine', borrows='remote'))", "not 'remote'"),
        ("spec(assess=lambda *_: 1 / 0)", "ZeroDivisionError: division by zero (app.py, line 16)"),
        ("spec(assess=lambda *_: sys.exit())", "SystemExit"),
        ("spec(assess=lambda *_: True)", "The result of assess must be"),
        ("spec(assess=lambda *_: Misfit(None))", "Misfit.reason must be"),
        ("spec(assess=lambda *_: Fit('high', []))", "Fit.rank must be"),
        ("spec(assess=lambda *_: Fit(1, 'It can.'))", "Fit.reasons must be a list"),
        ("spec(assess=lambda *_: Fit(1, [], cache_types=['q5']))", "must have f16"),
        ("spec(assess=lambda *_: Fit(1, [], defaults={'a': spec}))", "must be JSON"),
        ("spec(footprint=lambda *_: 5)", "The result of footprint must be"),
        ("spec(footprint=lambda m, _: Footprint(m.weights, [], 0, 0))", "each of the 32 layers"),
        ("spec(footprint=lambda *a: replace(footprint(*a), host=1e999))", "Footprint.host must"),
        ("spec(footprint=lambda *a: replace(footprint(*a), host=-1))", "Footprint.host must"),
    ],
)
def test_a_wrong_spec_is_named_and_the_others_are_planned(services, spec, cause):
    extension = add_loaders(services, f"[spec('sound'), {spec}]")
    ranking = rank(services)
    assert [plan.loader.id for plan in ranking.plans] == ["llama.cpp", "transformers", "sound"]
    assert cause in extension.fault
    told = [*ranking.notes, *ranking.rejected.values()]
    assert any("The extension mine failed" in line and cause in line for line in told)


@pytest.mark.parametrize("answer", ["1 / 0", "spec()", "(1 / 0 for _ in 'x')"])
def test_a_failing_hook_leaves_our_loaders(services, answer):
    extension = add_loaders(services, answer)
    assert planned(services) == ["llama.cpp", "transformers"]
    assert extension.fault in rank(services).notes[0]
    assert extension.fault


def test_a_loader_installs_from_its_own_pins_though_it_is_turned_off_meanwhile(
    services, tmp_path, monkeypatch
):
    for name in ("PIP_CONSTRAINT", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("LOADSTONE_CACHE", str(tmp_path / "cache"))
    for name in ("numpy", "jinja2"):
        write_wheel(tmp_path, name, "1")
    installations, pins = services.installations, tmp_path / "data/extensions/mine/requirements"
    pins.mkdir(parents=True)
    (pins / "guest.txt").write_bytes("# café\r\nnumpy==1\r\njinja2==1".encode("cp1252"))
    add_loaders(services, "[spec(engine=EngineSpec('engine', packages=['numpy']))]")
    assert "`loadstone loaders install guest`" in rank(services).rejected["guest"]

    install = installations.installs.start(installations.shelf("guest").spec.id, "install")
    services.extensions.enable("mine", False)
    assert "guest" not in installations.shelves
    assert (install.ended.wait(300), install.problem) == (True, "")
    services.extensions.enable("mine", True)
    assert installations.shelves["guest"].current.record.versions == {"numpy": "1"}
    assert "guest" in planned(services)


@pytest.mark.long
def test_the_guides_loader_runs_from_its_own_pins(services, example, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LOADSTONE_CACHE", str(tmp_path / "cache"))
    app = example / "app.py"
    app.write_text(app.read_text().replace(', borrows="transformers"', ""))
    services.extensions.enable("numpy_llama", True)
    services.installations.shelf("numpy_llama").install(lambda _: None)
    loaded = services.manager.load(services.library.at(folder), {"loader": "numpy_llama"})
    assert (loaded.plan.loader.environment, loaded.warnings) == ("numpy_llama", ())

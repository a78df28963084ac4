import json

import pytest
import yaml

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from modules.chat.presets.preset import Preset
from modules.library.inspection import inspect_model
from modules.services import Services
from modules.ui.preset_form import draft_of
from tests.support.models import LLAMA_70B, write_gguf

BALANCED = {"temperature": 0.7, "min_p": 0.05}


@pytest.fixture
def presets(services):
    services.presets.folder.mkdir(parents=True)
    return services.presets


def model_with(generation_config, folder):
    (folder / "config.json").write_text(json.dumps(LLAMA_70B))
    if generation_config is not None:
        is_text = isinstance(generation_config, str)
        text = generation_config if is_text else json.dumps(generation_config)
        (folder / "generation_config.json").write_text(text)
    return inspect_model("Heron", folder, weights_needed=False)


def test_ours_are_described_distinct_and_name_only_known_settings(services, presets):
    default, *ours = presets.all()
    assert default.name == "Recommended"
    assert all(each.description and each.is_ours and not each.unused for each in ours)
    drawn = {repr(services.extensions.sampling(Sampling(), each.values)) for each in ours}
    assert len(drawn) == len(ours) >= 4
    assert presets.values("pRECISE", None) == {"temperature": 0}


@pytest.mark.parametrize(
    ("config", "expected", "reason"),
    [
        (None, BALANCED, "states no settings"),
        ({"eos_token_id": 2}, BALANCED, "states no settings"),
        ({"do_sample": True}, BALANCED, "states no settings"),
        ({"temperature": "0.6", "top_p": None}, {"temperature": 0.6}, "Heron states these"),
        ({"do_sample": True, "top_k": 64, "max_length": 20}, {"top_k": 64}, "states these"),
        ({"do_sample": False, "temperature": 0.6}, {"temperature": 0}, "do_sample off"),
        ({"eta_cutoff": 0.0003}, {"eta_cutoff": 3}, "states these"),
        ({"repetition_penalty": 1.1}, BALANCED | {"repetition_penalty": 1.1}, "states only"),
        ({"top_p": 9, "top_k": 20}, {"top_k": 20}, "top_p must be"),
        ('{"temperature": 0.', BALANCED, "cannot be read"),
        ("[]", BALANCED, "cannot be read"),
    ],
)
def test_the_default_is_what_the_model_states(presets, tmp_path, config, expected, reason):
    model = model_with(config, tmp_path)
    assert presets.values(None, model) == presets.values("recommended", model) == expected
    assert reason in " ".join(presets.get(None, model).notes)
    assert presets.values("Balanced", model) == BALANCED


def test_a_models_file_is_read_again_only_once_it_has_changed(presets, tmp_path, monkeypatch):
    model, read = model_with({"top_k": 5}, tmp_path), []
    monkeypatch.setattr(
        "modules.chat.presets.recommended.parse_document", lambda d: read.append(d) or json.loads(d)
    )
    presets.values(None, model).clear()
    assert presets.values(None, model) == {"top_k": 5}
    assert len(read) == 1
    assert presets.values(None, model_with({"top_k": 50}, tmp_path)) == {"top_k": 50}


def test_a_gguf_states_its_settings_in_llama_cpps_terms(presets, tmp_path):
    stated = {"temp": 0.6, "top_k": 20, "penalty_repeat": 1.1, "penalty_last_n": -1.0}
    stated["sequence"] = "min_p;top_k"
    write_gguf(tmp_path / "m.gguf", keys={f"general.sampling.{k}": v for k, v in stated.items()})
    assert presets.values(None, inspect_model("m", tmp_path / "m.gguf")) == {
        "temperature": 0.6,
        "top_k": 20,
        "repetition_penalty": 1.1,
        "repetition_penalty_range": 0,
        "sampler_priority": ("min_p", "top_k"),
    }


def test_files_dropped_in_by_hand_work_and_may_replace_ours(presets):
    (presets.folder / "Debug.YML").write_text("do_sample: false\nnum_beams: 1")
    (presets.folder / "Old [v1].txt").write_text("temperature=0.5,\ntop_k=0,")
    (presets.folder / "balanced.yaml").write_text("top_k: 3")
    assert presets.values("debug", None) == {"temperature": 0}
    assert presets.warnings("debug") == []
    assert presets.values("Old [v1]", None)["temperature"] == 0.5
    assert presets.values(None, None) == {"top_k": 3}
    assert "Balanced" not in presets.names()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("top_p: 0,9", "top_p must be a number"),
        ('{"top_p": 0,9}', "not valid JSON"),
        ("top_p 0.9", "setting: value"),
        ("top_k: 1\na: [", "not valid YAML in line"),
        ("regex: a\ngrammar: b", "only one"),
        ("loadstone: 2", "newer Loadstone"),
    ],
)
def test_a_bad_file_is_named_with_its_cause_and_hides_no_other(presets, text, cause):
    (presets.folder / "Bad.yaml").write_text(text)
    with pytest.raises(LoadstoneError, match=rf"Bad\.yaml.*{cause}"):
        presets.values("Bad", None)
    assert [each.name for each in presets.all() if each.problem] == ["Bad"]
    assert presets.values(None, None) == BALANCED


def test_what_belongs_to_a_missing_extension_is_named_and_kept(presets):
    file = presets.folder / "Mine.yaml"
    file.write_text("loadstone: 1\nwobble: 3\nsampler_priority: [wobble, min_p, top_k]")
    assert presets.values("Mine", None) == {"sampler_priority": ("min_p", "top_k")}
    assert "wobble" in presets.warnings("Mine")[0]
    presets.save(presets.get("Mine"))
    saved = yaml.safe_load(file.read_bytes())
    assert (saved["wobble"], saved["sampler_priority"][0]) == (3, "wobble")


def test_a_form_changes_nothing_by_itself_and_refuses_what_no_reply_could_use(presets):
    values = {"stop": ("a, b", " \n"), "logit_bias": {"7": -2.0}, "seed": 2**64 - 1, "min_p": 1e-7}
    saved = Preset("Mine", values | {"sampler_priority": ("wobble", "top_k")})
    texts = {each.name: each.text for each in draft_of(saved, {}, presets.settings, {}).controls}
    untouched = draft_of(saved, texts, presets.settings, {})
    assert (untouched.is_unsaved, untouched.preset()) == (False, saved)
    for typed, cause in (
        ({"sampler_priority": "top_q"}, "top_q"),
        ({"regex": "a", "grammar": "b"}, "only one"),
    ):
        with pytest.raises(LoadstoneError, match=cause):
            draft_of(saved, typed, presets.settings, {}).preset()


def test_every_former_name_and_the_default_follow_a_rename(services, presets):
    presets.add(Preset("One", {"top_k": 1}))
    presets.set_default("one")
    presets.rename("One", "Two")
    presets.rename("two", "Three")
    presets.rename("Three", "THREE")
    restarted = Services(services.data).presets
    assert [restarted.current_name(name) for name in ("one", "Two")] == ["THREE"] * 2
    assert restarted.values(None, None) == restarted.values("One", None) == {"top_k": 1}
    assert restarted.names()[0] == "THREE"
    assert restarted.import_file(b"top_k: 2", "one.yaml").name == "one 2"

    presets.delete("One")
    presets.add(Preset("Three"))
    assert presets.default == "Recommended"
    with pytest.raises(LoadstoneError, match="no preset 'One'") as refusal:
        presets.values("One", None)
    assert refusal.value.code == "invalid_request"


@pytest.mark.parametrize("damaged", ['{"default": "Mine", "renamed": {"old": "Mi', "\0\0", "[1]"])
def test_a_damaged_index_of_names_is_named_and_kept_and_hides_no_preset(presets, damaged):
    presets.add(Preset("Mine", {"top_k": 1}))
    (index := presets.folder / ".names.json").write_text(damaged)
    for use in (
        lambda: presets.set_default("Mine"),
        lambda: presets.rename("Mine", "New"),
        lambda: presets.delete("Mine"),
        lambda: presets.values("Old", None),
    ):
        with pytest.raises(LoadstoneError, match=r"names\.json cannot be read\. Mend it"):
            use()
    assert ".names.json cannot be read" in presets.warnings(None)[0]
    assert (presets.values("Mine", None), index.read_text()) == ({"top_k": 1}, damaged)


@pytest.mark.parametrize(
    "name",
    ["", " ", "../x", "a\\b", "con", ".x", "x" * 300, "BALANCED", "recommended", "cafe\u0301"],
)
def test_a_name_that_is_taken_or_no_files_is_refused(presets, name):
    presets.add(Preset("Café"))
    presets.add(Preset("Mine"))
    for change in (lambda: presets.add(Preset(name)), lambda: presets.rename("Mine", name)):
        with pytest.raises(LoadstoneError, match="name"):
            change()
    files = sorted(path.name for path in presets.folder.parent.rglob("*.yaml"))
    assert files == ["Café.yaml", "Mine.yaml"]


@pytest.mark.parametrize("name", ["Precise", "Recommended"])
def test_ours_cannot_be_changed(presets, name):
    changes = (presets.delete, lambda n: presets.rename(n, "x"), lambda n: presets.save(Preset(n)))
    for change in changes:
        with pytest.raises(LoadstoneError, match="Save a copy"):
            change(name)

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from loaders.protocol import Message
from loaders.sampling import Sampling
from loaders.settings import declared
from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.chat.presets.dialects import RENAMED
from modules.chat.presets.imports import preset_in
from modules.chat.presets.preset import Preset
from modules.serving.remotes import Changes
from tests.support.cards import SHARED
from tests.support.mock_server import MockServer

HEAT = ("temperature", "dynamic_temperature", "quadratic_sampling")
CUTS = ("top_k", "top_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "tfs", "top_a", "min_p")
TWELVE = (*HEAT, *CUTS, "mirostat")
TAVERN = {
    "temp": 1.2,
    "min_p": 0.1,
    "top_p": 1,
    "rep_pen": 1,
    "do_sample": True,
    "temperature_last": False,
    "dynatemp": False,
    "min_temp": 0,
    "max_temp": 2,
    "json_schema": {},
    "banned_tokens": "",
    "logit_bias": [],
    "dry_sequence_breakers": json.dumps(["\n", ":", '"', "*"]),
    "sampler_priority": TWELVE,
    "samplers": ["top_k", "tfs_z", "typical_p", "top_p", "min_p", "temperature"],
    "sampler_order": [6, 0, 1, 3, 4, 2, 5],
}


@pytest.fixture
def imported(services):
    def run(content, file_name="Theirs.yaml"):
        text = content if isinstance(content, (str, bytes)) else json.dumps(content)
        data = text.encode() if isinstance(text, str) else text
        preset = services.presets.import_file(data, file_name)
        assert preset is None or services.presets.values(preset.name, None) == preset.values
        return preset

    return run


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("do_sample: false\ntemperature: 0.7", {"temperature": 0}),
        ("top_p: null", {}),
        ("eta_cutoff: 10.42", {"eta_cutoff": 10.42}),
        ("dry_multiplier: 0.8", {"dry_multiplier": 0.8, "dry_range": 1024}),
        ("""dry_sequence_breakers: '"\\n", "a,b"'""", {"dry_sequence_breakers": ("\n", "a,b")}),
        (
            "temperature: 1.5\ndynatemp: 2",
            {
                "temperature": 1.5,
                "dynamic_temperature": True,
                "dynatemp_low": 0,
                "dynatemp_high": 3.5,
            },
        ),
        (
            "temperature: 3\ndynamic_temperature: true\ndynamic_temperature_low: 0.1",
            {
                "temperature": 3,
                "dynamic_temperature": True,
                "dynatemp_low": 0.1,
                "dynatemp_high": 3,
            },
        ),
        (f"top_k: 5\nsampler_priority: {','.join(TWELVE)}", {"top_k": 5}),
        (
            f"xtc_probability: 1\nsampler_priority: {','.join(TWELVE)}",
            {"xtc_probability": 1, "sampler_priority": ("xtc", *TWELVE)},
        ),
        (
            'presence_penalty: 1\nsampler_priority: "min_p\\nadaptive_p\\ntemperature"',
            {
                "presence_penalty": 1,
                "sampler_priority": ("presence_penalty", "min_p", "temperature"),
            },
        ),
    ],
)
def test_each_era_of_text_generation_webui(imported, text, expected):
    assert imported(text).values == expected


@pytest.mark.known_fault("a null in a preset turns into 0")
def test_a_null_stays_unset_and_an_ignored_key_is_named(services, imported):
    assert imported({"top_p": None}, "a.json").values == {}
    with MockServer() as server:
        services.remotes.add("box", Changes(server.url))
        services.manager.load(services.library.named("box"), {})
        list(services.replies.start(Ask("run", (Message("user", "Hi"),), Setup(preset="a"))))
    assert server.bodies[-1].get("top_p", 1) == 1
    assert services.presets.export("a") == b"loadstone: 1\n"
    preset = imported({"top_p": None, "wobble": 1}, "b.json")
    assert (preset.values, preset.notes) == ({}, ("The import ignored wobble.",))


@pytest.mark.known_fault("real presets: key=value text, sparse YAML, and SillyTavern's names")
@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data")
def test_what_the_real_presets_mean(services, imported):
    real = {path.stem: imported(path.read_bytes(), path.name) for path in SHARED.glob("presets/*")}
    whole_text = {"repetition_penalty_range": 0}
    expected = {
        "tgw-2023-04-Default": whole_text
        | {"temperature": 0.7, "top_k": 40, "top_p": 0.5, "repetition_penalty": 1.2},
        "tgw-2025-04-Creative": {"min_p": 0.02, "xtc_probability": 0.5},
        "st-textgen-Deterministic": whole_text
        | {"temperature": 0, "top_k": 1, "top_p": 0, "repetition_penalty": 1.18}
        | {"temperature_last": True},
        "st-openai-Default": {"temperature": 1, "max_tokens": 300},
    }
    assert {name: real[name].values for name in expected} == expected
    assert all(real.values())
    assert b"proxy" not in services.presets.export("st-openai-Default")


@pytest.mark.known_fault("the oldest presets are key=value text with Python's booleans")
def test_the_oldest_presets_are_python_arguments_with_other_defaults(imported):
    text = "do_sample=True,\nmax_new_tokens=tokens,\ntemperature = 0.7,\n\nnum_beams=4\n"
    preset = imported(text, "Old.txt")
    assert preset.values == {"temperature": 0.7, "top_k": 50, "repetition_penalty_range": 0}
    assert "num_beams" in preset.notes[0]
    with pytest.raises(LoadstoneError, match="top_p"):
        imported("top_k=4\ntemperature=1\ntop_p=0,9", "Old.txt")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {}),
        ({"top_p": 0, "top_k": None}, {"top_p": 0}),
        ({"genamt": 250, "max_length": 8192, "seed": -1}, {"max_tokens": 250}),
        ({"rep_pen_range": -1, "dry_penalty_last_n": -1}, {"repetition_penalty_range": 0}),
        ({"dry_multiplier": 1, "xtc_probability": 1}, {"dry_multiplier": 1, "xtc_probability": 1}),
        ({"dry_sequence_breakers": '["a", "b"]'}, {"dry_sequence_breakers": ("a", "b")}),
        ({"temperature_last": True}, {"temperature_last": True}),
        ({"dynatemp": True}, {"dynamic_temperature": True, "dynatemp_low": 0, "dynatemp_high": 2}),
        ({"banned_tokens": "[4, 5]\n12 cats"}, {"banned_tokens": (4, 5)}),
        ({"logit_bias": [{"text": "[7]", "value": -2}, {"text": "a"}]}, {"logit_bias": {"7": -2}}),
        ({"json_schema": {"a": 1}, "grammar_string": "b"}, {"json_schema": '{"a": 1}'}),
        ({"sampler_priority": None, "samplers": None}, {}),
        ({"sampler_priority": ["min_p", *HEAT]}, {"sampler_priority": ("min_p", *HEAT)}),
        ({"samplers": ["temperature", "min_p"], "temperature_last": True}, {}),
        ({"sampler_order": [5, 6, 0, 1, 2, 3, 4], "temperature_last": True}, {}),
    ],
)
@pytest.mark.known_fault("SillyTavern's names, numbered orders, lists in strings and top_p 0")
def test_sillytaverns_text_completion(imported, changes, expected):
    assert (
        imported(TAVERN | changes, "a.json").values == {"temperature": 1.2, "min_p": 0.1} | expected
    )


@pytest.mark.parametrize("number", [int, float, str])
def test_kobolds_order_counts_even_where_it_is_the_usual_one(imported, number):
    order = [*map(number, [6, 0, 1, 3, 4, 2, 5])]
    kobold = {"temp": 2, "typical": 0.6, "mirostat": 2, "sampler_order": order}
    values = imported(kobold, "a.json").values
    assert values.pop("sampler_priority")[-6:] == ("typical_p", "top_p", "min_p", *HEAT)
    assert values == {"temperature": 2, "typical_p": 0.6, "mirostat_mode": 2}


def test_novelai_runs_only_what_its_order_names(imported):
    stated = {"temperature": 2, "top_k": 9, "tail_free_sampling": 0.9, "repetition_penalty": 3}
    preset = imported(stated | {"order": [3, 0], "max_length": 150}, "a.json")
    assert preset.values == {"temperature": 2, "tfs": 0.9, "sampler_priority": ("tfs", *HEAT)}
    assert "repetition_penalty was ignored" in preset.notes[0]


@pytest.mark.parametrize("order", [{}, {"order": [5, 0]}])
def test_novelais_penalty_is_left_out_of_a_sparse_preset_too(imported, order):
    stated = {"typical_p": 0.9, "repetition_penalty": 3, "repetition_penalty_presence": 0}
    values = imported(stated | order, "a.json").values
    assert values == {"typical_p": 0.9, "sampler_priority": values["sampler_priority"]}
    assert values["sampler_priority"].index("typical_p") < values["sampler_priority"].index(HEAT[0])


@pytest.mark.parametrize("file_name", ["a.json", "a.settings", "a.txt"])
def test_sillytaverns_older_files(imported, file_name):
    preset = imported({"temp": 0.5, "rep_pen": 1.1, "truncation_length": 2048}, file_name)
    assert preset.values == {"temperature": 0.5, "repetition_penalty": 1.1}
    assert preset.notes == ("The import ignored truncation_length.",)


def test_a_text_file_may_be_yaml_or_prose(imported):
    assert imported("top_p: 0.5", "a.txt").values == {"top_p": 0.5}
    assert imported("Note: this: is {not YAML", "a.txt") is None


def test_every_ignored_key_of_a_long_preset_is_named(imported):
    keys = [f"key{number}x" for number in range(90)]
    [note] = imported({"top_p": 0.5} | dict.fromkeys(keys, 1)).notes
    assert all(key in note for key in keys)


@pytest.mark.parametrize(
    "rest",
    [
        "x: " + "[" * 400 + "]" * 400,
        "x: &x [*x]",
        "x0: &x0 [a]\n" + "".join(f"x{n + 1}: &x{n + 1} [{f'*x{n}, ' * 99}]\n" for n in range(4)),
    ],
    ids=["deep", "loop", "aliases"],
)
def test_a_preset_that_grows_without_end_is_refused(imported, rest):
    with pytest.raises(LoadstoneError, match=r"too large|nested too deeply"):
        imported(f"loadstone: 1\n{rest}")


def test_half_an_emoji_does_not_spoil_the_saved_file(services, imported):
    imported({"loadstone": 1, "description": "Hot \ud83d", "\ud83d": ["\ud83d"]}, "a.json")
    assert services.presets.get("a").description == "Hot \ufffd"


def test_the_ignored_keys_that_mattered_come_first(imported):
    notes = imported(
        {"preset": TAVERN | {"skew": 0, "num_beams": "4", "colour": 1}}, "a.json"
    ).notes
    assert notes[0] == "Replies may differ, since the import ignored num_beams."
    assert notes[-1] == "The import also ignored skew and colour."


@pytest.mark.known_fault("an import adopts a proxy's address and password")
def test_no_proxy_address_or_password_is_kept_or_shown(services, imported):
    secrets = ("reverse_proxy", "proxy_password", "custom_url", "custom_include_headers")
    stated = {"temperature": 0.9, "openai_max_tokens": 300, "openai_max_context": 4095}
    stated |= dict.fromkeys(secrets, "marker")
    preset = imported(stated, "a.json")
    assert preset.values == {"temperature": 0.9, "max_tokens": 300}
    assert "passwords were left out" in preset.notes[0]
    assert "marker" not in repr(preset) + (services.presets.folder / "a.yaml").read_text()
    (services.presets.folder / "By hand.yaml").write_text(json.dumps(stated))
    assert b"marker" not in services.presets.export("By hand")
    with pytest.raises(LoadstoneError) as refusal:
        imported("top_k: 1\nproxy_password: marker: x")
    assert "marker" not in str(refusal.value)


@pytest.mark.parametrize(
    "content",
    [
        {},
        [{"temperature": 1}],
        {"name": "app", "version": "1.0"},
        {"city": "Oslo", "temperature": 21},
        {"model_type": "llama", "temperature": 1.0, "top_k": 50},
        {"eos_token_id": 2, "temperature": 0.6, "top_p": 0.9},
        {"messages": [], "top_p": 0.9},
        {"dark_theme": True, "min_p": 0.05, "preset": "Top-P"},
        {"main_api": "kobold", "rep_pen": 1.1},
        {"seed": 1, "learning_rate": 0.1},
        "Some words.",
    ],
)
def test_other_files_are_not_taken_for_presets(imported, content):
    assert imported(content) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("a.yaml", "description: Café’s\ntemperature: '0.5'\ntop_k: 4.0\nmin_p: 1e-2\ntop_p:\n"),
        ("a.json", '{"description": "Café’s",\n"temp": "0.5", "top_k": "4", "min_p": 0.01,\n}'),
        (
            "a.txt",
            "description=Café’s\ntemperature=.5\ntop_k=4\nmin_p=0.01\nrepetition_penalty_range=1024",
        ),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(imported, encoding, file_name, text):
    preset = imported(text.replace("\n", "\r\n").encode(encoding), file_name)
    assert preset.values == {"temperature": 0.5, "top_k": 4, "min_p": 0.01}
    assert preset.description == "Café’s"


def test_an_import_replaces_and_hides_nothing(services, imported):
    files = ("creative.yaml", "CREATIVE.json", "recommended.yaml", "..\\a:b.yaml", "nul.yaml")
    presets = [imported({"top_k": number}, file) for number, file in enumerate(files, 1)]
    names = ["creative 2", "CREATIVE 3", "recommended 2", "a b", "Preset nul"]
    assert [each.name for each in presets] == names
    assert "was taken" in presets[0].notes[0]
    assert services.presets.values("creative 2", None) == {"top_k": 1}
    assert services.presets.get("Creative").is_ours


def test_an_export_comes_back_as_it_was(services, imported):
    values = {"dry_multiplier": 0.8, "sampler_priority": ("min_p", "top_k"), "stop": ("no", "\n")}
    values |= {"logit_bias": {"7": -2.0}, "grammar": 'root ::= "é"\n', "seed": 2**64 - 1}
    services.presets.add(Preset("Mine", values, "yes", {"wobble": 3}))
    again = imported(services.presets.export("Mine"))
    assert (again.values, again.description, again.unused) == (values, "yes", {"wobble": 3})


SETTINGS = declared(Sampling)
KEYS = [*SETTINGS, *RENAMED, "temp", "dynatemp", "do_sample", "samplers", "sampler_order", "order"]
ATOMS = st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.text("1[],a", max_size=4)
VALUES = ATOMS | st.lists(ATOMS | st.dictionaries(st.just("text"), ATOMS), max_size=2)


@pytest.mark.parser
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4))
def test_any_values_give_a_preset_that_can_be_saved_or_a_refusal(document):
    preset = None
    with suppress(LoadstoneError):
        preset = preset_in(json.dumps(document).encode(), "a.json", SETTINGS)
    assert not preset or preset_in(preset.as_yaml(), "a.yaml", SETTINGS).values == preset.values

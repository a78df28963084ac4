import argparse
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders import protocol
from loaders.errors import LoadstoneError
from loaders.registry import find_loaders
from loaders.sampling import Sampling
from loaders.settings import Setting, declared, updated
from modules.api.openai.chat_request import ChatRequest
from modules.cli import run
from modules.planning.options import parse_options
from modules.services import Services


def test_numbers_come_as_text_and_under_other_names():
    values = {"n_ctx": " 4096 ", "n_gpu_layers": "-1", "gpu_split": "0, 7.5", "cache_type": "Q8"}
    expected = {"ctx_size": 4096, "gpu_layers": -1, "gpu_split": (0, 7.5), "cache_type": "q8"}
    assert parse_options(values, find_loaders()) == expected


@pytest.mark.parametrize("values", [{"gpu_split": "1,x"}, {"gpu_split": "0"}, {"cache_type": "q5"}])
def test_a_bad_load_setting_is_refused_by_name(values):
    with pytest.raises(LoadstoneError, match=f"^{next(iter(values))} must be"):
        parse_options(values, find_loaders())


def test_null_leaves_a_setting_as_it_was():
    assert updated(Sampling(top_p=0.9), {"top_p": None}).top_p == 0.9


@pytest.mark.parametrize("seed", [2**64 - 1, 2**53 + 1, str(2**63 + 1)])
def test_a_large_seed_keeps_every_digit(seed):
    assert updated(Sampling(), {"seed": seed}).seed == int(seed)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", "nan"),
        ("temperature", True),
        ("top_p", 1.5),
        ("top_k", 1.5),
        ("top_k", 10**400),
        ("max_tokens", 0),
        ("max_tokens", [1]),
        ("stop", [1]),
        ("seed", "soon"),
        ("seed", 2**64),
        ("logit_bias", {"Paris": 1}),
        ("logit_bias", {"1": 101}),
        ("logit_bias", [1, 2]),
        ("logit_bias", "7"),
        ("banned_tokens", "1, -2"),
        ("banned_tokens", [True]),
        ("json_schema", "{"),
        ("json_schema", [1]),
        ("sampler_priority", [6, 0]),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(LoadstoneError, match=f"^{name} must be"):
        updated(Sampling(), {name: value})


@given(st.text(st.characters()), st.lists(st.text()))
def test_any_text_crosses_the_pipe_on_one_line(text, stops):
    request = protocol.Generate((protocol.Message("user", text),), Sampling(stop=tuple(stops)))
    (line,) = protocol.encode(7, request).splitlines()
    assert protocol.decode(line) == (7, request)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("stop", "a, b", ("a, b",)),
        ("stop", "\n", ("\n",)),
        ("stop", '"', ('"',)),
        ("stop", "[1]", ("[1]",)),
        ("stop", '"\\nYou:", ","', ("\nYou:", ",")),
        ("stop", '["\\n", "\\""]', ("\n", '"')),
        ("stop", ['"a"'], ('"a"',)),
        ("sampler_priority", "top_k\r\n min_p,tfs,\n", ("top_k", "min_p", "tfs")),
        ("banned_tokens", "1, 2,", (1, 2)),
        ("banned_tokens", "[3]", (3,)),
        ("banned_tokens", 4, (4,)),
        ("logit_bias", {5: "2"}, {"5": 2}),
        ("logit_bias", '{"5": 2}', {"5": 2}),
        ("logit_bias", [[5, False]], {"5": -100}),
        ("json_schema", {"const": {"$kind": "é"}}, '{"const": {"$kind": "é"}}'),
        ("json_schema", {}, ""),
    ],
)
def test_values_are_read_as_other_apps_write_them(name, value, expected):
    assert getattr(updated(Sampling(), {name: value}), name) == expected


def values_of(setting):
    tokens = st.integers(0, 200_000)
    numbers = st.floats(setting.minimum, setting.maximum)
    if setting.syntax == "json":
        return st.dictionaries(st.text(), st.text())
    return {
        bool: st.booleans(),
        int: st.integers(int(setting.minimum or 0), int(setting.maximum or 10**6)),
        float: numbers,
        str: st.text(),
        tuple: st.lists(st.text() | st.text(' ,"\\\n[]')),
        set: st.lists(tokens),
        dict: st.dictionaries(tokens, numbers),
    }[setting.kind]


@settings(max_examples=30)
@given(st.fixed_dictionaries({k: values_of(v) for k, v in declared(Sampling).items()}))
def test_every_value_survives_a_control_a_preset_and_the_pipe(values):
    sampling, fields = updated(Sampling(), values), declared(Sampling)
    held = {name: getattr(sampling, name) for name in fields}
    assert updated(Sampling(), {k: fields[k].text(v) for k, v in held.items()}) == sampling
    assert updated(Sampling(), yaml.safe_load(yaml.safe_dump(held))) == sampling
    request = protocol.Generate((), sampling)
    assert protocol.decode(protocol.encode(1, request)) == (1, request)


def unusual(setting):
    special = {"names": ("xtc", "top_k"), "json": '{"type": "integer"}'}
    by_kind = {
        bool: True,
        int: 1,
        float: 0.25,
        str: "a",
        tuple: ("\n", "a, b"),
        set: (1, 2),
        dict: {"3": 0.5},
    }
    return special.get(setting.syntax) or by_kind[setting.kind]


def api_values(**fields):
    body = {"messages": [{"role": "user", "content": "Hi"}], **fields}
    return ChatRequest.model_validate_json(json.dumps(body)).ask().values


def test_every_sampler_is_a_flag_and_an_api_field_in_every_spelling(tmp_path):
    services, parser = Services(tmp_path), argparse.ArgumentParser(allow_abbrev=False)
    run.add_arguments(parser, services)
    every = declared(Sampling) | services.extensions.sampler_settings
    assert {"dry_multiplier", "xtc_probability"} <= every.keys()
    for name, setting in every.items():
        value = unusual(setting)
        for spelling in (name, *setting.aliases):
            flag = f"--{spelling.replace('_', '-')}"
            flags = vars(parser.parse_args(["model", "Hi", flag, setting.text(value)]))
            for values in (flags, api_values(**{spelling: value})):
                sampling = services.extensions.sampling(Sampling(), values)
                assert (vars(sampling) | sampling.extra)[name] == value != setting.default


def test_the_apis_stop_string_is_taken_exactly():
    assert updated(Sampling(), api_values(stop='"a", "b"')).stop == ('"a", "b"',)


def test_a_choice_is_taken_in_any_case_and_given_as_declared():
    assert Setting(str, "", choices=("Formal", "plain")).parse("tone", " fORMAL") == "Formal"


def test_a_maximum_alone_is_worded_soundly():
    with pytest.raises(LoadstoneError, match="a whole number of 5 or less, not 6"):
        Setting(int, "", maximum=5).parse("count", 6)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders import protocol
from loaders.errors import LoadstoneError
from loaders.registry import find_loaders
from loaders.sampling import Sampling
from loaders.settings import updated
from modules.planning.options import parse_options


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

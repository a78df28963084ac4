import pytest

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from modules.chat.presets import load_preset
from modules.paths import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("presets/*.yaml")), ids=lambda path: path.stem)
def test_the_bundled_presets_load(path):
    assert load_preset(path.stem.upper(), [path.parent]) != Sampling()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_preset_wins_however_it_was_saved(tmp_path, encoding):
    text = "temperature: '0.5'\ntop_p: null\nmin_p: 1e-2\nstop: é\n"
    (tmp_path / "Balanced.yaml").write_text(text, encoding=encoding, newline="\r\n")
    expected = Sampling(temperature=0.5, min_p=0.01, stop=("é",))
    assert load_preset("Balanced", [tmp_path, ROOT / "presets"]) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("temprature: 1", "no setting temprature"),
        ("top_p: 0,9", "top_p must be a number"),
        ("top_p=0.9", "setting: value"),
        ("a: [", "line 1"),
    ],
)
def test_a_bad_preset_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "Mine.yaml").write_text(text)
    with pytest.raises(LoadstoneError, match=rf"(?s)Mine\.yaml.*{cause}"):
        load_preset("Mine", [tmp_path])

import pytest

from loaders.errors import LoadstoneError
from modules.library.adapters import adapter_at
from tests.support.models import write_gguf


def test_an_adapter_is_found_by_its_folder_or_any_file_in_it(tmp_path):
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (tmp_path / name).touch()
        assert adapter_at(str(tmp_path / name)) == adapter_at(str(tmp_path)) == tmp_path
    adapter = write_gguf(tmp_path / "a.GGUF", keys={"adapter.type": "lora"})
    assert adapter_at(str(adapter)) == adapter


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "does not exist"), ("model.gguf", "not an adapter"), (".", "is neither")],
)
def test_anything_else_is_refused_with_the_cause(tmp_path, name, cause):
    write_gguf(tmp_path / "model.gguf")
    with pytest.raises(LoadstoneError, match=cause):
        adapter_at(str(tmp_path / name))

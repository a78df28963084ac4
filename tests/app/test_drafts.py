"""A draft model is found in the library and loaded beside its model, in real workers."""

import shutil

import numpy as np
import psutil
import pytest
from tokenizers import Tokenizer

from loaders.errors import LoadstoneError
from loaders.protocol import CHECK_SENTENCE, Generate
from loaders.sampling import Sampling
from modules.library.inspection import inspect_model
from modules.library.vocabularies import SAMPLE, sample_tokens
from tests.support.engines import repacked
from tests.support.models import machine, write_gguf
from tests.support.processes import workers
from tests.support.tiny import tiny_model

SMALL = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = [f"word{number}" for number in range(2100)]


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiny_llama):
    folder = tmp_path_factory.mktemp("drafts")
    repacked(tiny_llama, folder).rename(folder / "large.gguf")
    small = tiny_model(folder / "small", trained=True, **SMALL)
    repacked(small, folder, exact=False, quantise="8bit")
    other = tiny_model(folder / "other", style="spm", **SMALL)
    repacked(other, folder, exact=False, quantise="8bit")
    return folder


@pytest.fixture
def models(services):
    services.own_models.folder.mkdir(parents=True, exist_ok=True)
    return services.own_models.folder


@pytest.fixture
def load(services, made):
    def load(path=made / "large.gguf", report=None, **options):
        return services.manager.load(services.library.at(path), {"threads": 1, **options}, report)

    return load


def reply(loaded):
    sampling = Sampling(temperature=0, max_tokens=24)
    *_, done = loaded.backend.generate(Generate((), sampling, text=CHECK_SENTENCE[:7]))
    return done


def files_of(loaded):
    return " ".join(each.path for each in psutil.Process(loaded.backend.pid).memory_maps())


def test_the_smallest_with_the_same_words_is_chosen_and_a_near_one_explained(services, models):
    def write(name, rows, tokens=WORDS):
        weights = {"blk.0.ffn_up.weight": np.ones((rows, 1024), np.float32)}
        shape = {"{}.block_count": 1, "{}.embedding_length": 64, "{}.attention.head_count": 1}
        return write_gguf(models / f"{name}.gguf", "llama", shape, weights, tokens)

    def notes():
        plan = services.advisor.rank(model.facts, machine(), {}).plans[0]
        return " ".join(services.drafts.choose(model, plan, machine).notes)

    model = services.library.at(write("large", 1000))
    write("other-words", 10, WORDS[::-1])
    write("more-words", 10, [*WORDS, *map(str, range(1000))])
    write("as-large", 900)
    (models / "broken.gguf").write_bytes(b"GGUF")
    assert notes() == ""
    write("third", 330)
    assert notes().startswith("third is not used as its draft model. A token of its own costs 33%")
    write("a-tenth", 100)
    write("twentieth", 50, [*WORDS, "[PAD2100]"])
    assert notes().startswith("twentieth is its draft model")


def test_a_folders_tokens_are_those_of_its_gguf(small_model, tmp_path):
    tokenizer = Tokenizer.from_file(str(small_model / "tokenizer.json"))
    tokens = [*map(tokenizer.id_to_token, range(3000))]
    for path in (small_model, write_gguf(tmp_path / "a.gguf", tokens=tokens)):
        assert sample_tokens(inspect_model("", path)) == tokens[SAMPLE.start : SAMPLE.stop]


def test_a_folder_drafts_once_repacked_and_can_be_deleted_meanwhile(services, models, made, load):
    small = shutil.copytree(made / "small", models / "small")
    alone = load()
    assert "once it has been loaded with llama.cpp and quantise set to 4bit" in alone.notes[0]
    assert (alone.draft, services.repacks.copies()) == (None, [])
    expected = reply(alone).tokens

    load(small, quantise="4bit")
    loaded, (copy,) = load(), services.repacks.copies()
    assert loaded.notes[0].startswith("small is its draft model")
    assert copy.path.name in str(loaded.draft)  # 4-bit weights are read, so no file stays mapped
    assert loaded.backend.capabilities.draft_problem == ""
    assert loaded.plan.as_json()["memory_mib"] == alone.plan.as_json()["memory_mib"]
    assert reply(loaded).tokens == expected

    with services.manager.using(), pytest.raises(LoadstoneError, match="draft model of large"):
        services.delete_model(small)
    assert small.exists()
    services.delete_model(small)
    assert not psutil.pid_exists(loaded.backend.pid)  # Windows deletes no file that is open
    with services.manager.using() as again:
        assert (again.notes, reply(again).tokens) == ((), expected)


def test_a_draft_that_the_worker_refuses_does_not_fail_the_load(models, made, load):
    shutil.copy(made / "other.gguf", models)
    loaded = load()
    assert loaded.notes[0].startswith("other is not used as its draft model. The two vocab")
    assert reply(loaded).completion_tokens == 24


def test_a_draft_that_kills_its_worker_is_left_out(models, made, load, services):
    def kill(progress):
        if progress.stage == "Starting the loader" and not killed:
            killed.extend(workers())
            killed[0].kill()

    shutil.copy(made / "small.gguf", models)
    killed = []
    loaded = load(report=kill)
    assert (loaded.draft, loaded.passed_over) == (None, {})
    assert "process stopped while it was in use" in loaded.notes[0]

"""Extensions that choose a plan's cache type, or bring one of their own."""

from dataclasses import replace

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Message
from loaders.sampling import Sampling
from modules.planning.options import parse_options
from tests.support.catalogue import add_extension
from tests.support.guide import write_examples
from tests.support.models import GPTQ, LLAMA_8B, LLAMA_13B, described, machine

CHOOSER = (
    "from modules.extensions.hooks import hook\n@hook\ndef choose_cache_types(offered):\n    {}\n"
)


@pytest.fixture
def guide(services):
    """The guide's examples are there, and off."""
    write_examples("reference/extending-models.md", services.extensions.folder)
    services.extensions.reload()
    return services.extensions


def rank(services, free_gib=24, config=LLAMA_13B, quantisation=GPTQ, **options):
    hardware = machine("RTX 3090")
    hardware = replace(hardware, gpus=(replace(hardware.gpus[0], free_mib=int(free_gib * 1024)),))
    options = parse_options(options, services.specs)
    return services.advisor.rank_elsewhere(described(config, quantisation), hardware, options)


def plan(services, free_gib=24, loader="llama.cpp", **options):
    return rank(services, free_gib, loader=loader, **options).plans[0]


def about_cache(plan):
    return [reason for reason in plan.reasons if "the cache" in reason]


def test_the_bundled_extension_is_what_falls_back_to_8_bits(services):
    assert about_cache(plan(services)) == []
    assert about_cache(plan(services, 10)) == ["To save memory, the cache is q8, not f16."]
    services.extensions.enable("kv_cache_8bit", False)
    assert (plan(services, 10).cache_type, plan(services, 10).ctx_size) == ("f16", 2048)
    assert {each.cache_type for each in rank(services, 8).plans} == {"f16"}
    for loader in ("llama.cpp", "exllamav2"):
        native = plan(services, loader=loader, cache_type="q8")
        assert (native.cache_type, native.codec) == ("q8", None)
    refusal = rank(services, cache_type="q8").rejected["transformers"]
    assert "the extension kv_cache_8bit, which is not on" in refusal


def test_always_takes_8_bits_where_there_are_any_and_the_user_overrules_it(services, folder):
    services.extensions.configure("kv_cache_8bit", {"use": "always"})
    types = {each.loader.id: each.cache_type for each in rank(services).plans}
    assert types.items() >= {"transformers": "q8", "vllm": "fp8", "autogptq": "f16"}.items()
    assert about_cache(plan(services)) == ["The extension kv_cache_8bit chose q8 for the cache."]
    own = plan(services, 10, cache_type="f16")
    assert (own.cache_type, about_cache(own)) == ("f16", [])
    advice = services.advisor.advise(services.library.at(folder), {}, machine())
    assert advice.source_of("cache_type", advice.loadable()[0]) == "chosen by kv_cache_8bit"


def test_the_guides_chooser_overrules_the_bundled_one(services, guide):
    guide.enable("frugal_cache", True)
    assert plan(services).cache_type == "q8"
    assert about_cache(plan(services, 9)) == [
        "The extension frugal_cache chose q8 for the cache.",
        "To save memory, the cache is q4, not q8.",
    ]
    assert plan(services, loader="autogptq").cache_type == "f16"
    assert plan(services, config=LLAMA_13B | {"num_hidden_layers": 2}).cache_type == "f16"
    assert not guide.named("frugal_cache").fault


def test_a_larger_type_is_never_taken_to_save_memory(services):
    add_extension(services, "odd", app_py=CHOOSER.format("return ['q8', 'f16']"))
    tight = plan(services, 8.8)
    assert (tight.cache_type, list(tight.given_up)) == ("q8", ["ctx_size"])


def test_a_chooser_is_asked_once_for_each_loader(services, tmp_path):
    log = tmp_path / "asked"
    body = f"with open({str(log)!r}, 'a') as file: file.write('x')"
    add_extension(services, "counter", app_py=CHOOSER.format(body))
    hardware = machine(*["RTX 3070"] * 4)
    services.advisor.rank_elsewhere(described(LLAMA_13B, GPTQ), hardware, {"loader": "llama.cpp"})
    assert log.read_text() == "x"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero (app.py, line 4)"),
        ("raise SystemExit", "SystemExit"),
        ("return 'q4'", "It answered 'q4', not a list."),
        ("return 8", "It answered 8, not a list."),
        ("return ['q4', 'q5']", "It chose 'q5', which is no cache type."),
        ("return [['q4']]", "It chose ['q4'], which is no cache type."),
    ],
)
def test_a_failing_chooser_is_named_and_changes_no_plan(services, body, cause):
    before = [each.as_json() for each in rank(services, 10).plans]
    extension = add_extension(services, "broken", app_py=CHOOSER.format(body))
    ranking = rank(services, 10)
    assert [each.as_json() for each in ranking.plans] == before
    assert cause in extension.fault
    assert [cause in note and "broken" in note for note in ranking.notes] == [True]


@pytest.mark.parametrize(
    ("declared", "problem"),
    [
        ("mine: 1", "must have `bytes`"),
        ("mine: {block: 32}", "must have `bytes`"),
        ("mine: {bytes: 1, blocks: 32}", "may have `block`"),
        ("mine: {bytes: 0}", "mine's bytes must be a number from 0.01 to 8"),
        ("mine: {bytes: .nan}", "mine's bytes must be"),
        ("mine: {bytes: 1, block: 0}", "mine's block must be a whole number"),
        ("f16: {bytes: 1}", "f16 is Loadstone's own"),
        ("../up: {bytes: 1}", "is not a name"),
    ],
)
def test_a_wrong_declaration_is_the_extensions_problem(services, declared, problem):
    text = f"cache_types:\n  {declared}"
    assert problem in add_extension(services, "mine", extension_yaml=text, worker_py="").problem
    assert plan(services, loader="transformers").cache_types == ("f16", "q8", "q4")


def test_a_declared_type_is_counted_and_refused_with_the_reason(services):
    text = "cache_types:\n  mine: {bytes: '0.25', block: '128'}\n  any: {bytes: 3, block: null}"
    assert "need a worker.py" in add_extension(services, "tiny", extension_yaml=text).problem
    add_extension(services, "tiny", worker_py="")
    ranking = rank(services, config=LLAMA_8B, quantisation=None, cache_type="MINE")
    (only,) = ranking.plans
    assert (only.loader.id, only.codec.name) == ("transformers", "tiny")
    assert only.as_json()["memory_mib"]["cache"] == 1024 / 8
    assert "takes no extension's cache type" in ranking.rejected["llama.cpp"]
    narrow = rank(services, config=LLAMA_8B | {"head_dim": 64}, cache_type="mine")
    assert "a multiple of 128, and it has 64" in narrow.rejected["transformers"]
    services.extensions.enable("tiny", False)
    assert "`--extensions tiny`" in rank(services, cache_type="any").rejected["transformers"]


def test_a_name_stays_with_the_first_extension_that_is_on(services):
    text = "cache_types: {q8: {bytes: 1}}"
    rival = add_extension(services, "rival", extension_yaml=text, worker_py="")
    assert plan(services, loader="transformers", cache_type="q8").codec.name == "kv_cache_8bit"
    assert "q8 belongs to kv_cache_8bit" in rival.fault
    services.extensions.enable("kv_cache_8bit", False)
    assert plan(services, loader="transformers", cache_type="q8").codec.name == "rival"


@pytest.mark.parametrize("loader", ["transformers", "gone"])
def test_a_saved_type_is_set_aside_alone_when_its_extension_is_off_or_gone(
    services, guide, folder, loader
):
    def advised():
        advice = services.advisor.advise(model, {}, machine())
        first = advice.loadable()[0]
        assert first.ctx_size == 500
        assert first.loader.id == "transformers" or loader == "gone"
        return first.cache_type, " ".join(advice.notes)

    model = services.library.at(folder)
    services.advisor.save(model, {"cache_type": "row8", "ctx_size": 500, "loader": loader})
    guide.enable("row8_cache", True)
    assert advised()[0] == "row8"
    guide.enable("row8_cache", False)
    assert advised()[0] == "f16"
    assert "the extension row8_cache, which is not on" in advised()[1]
    (guide.folder / "row8_cache").rename(guide.folder.parent / "away")
    guide.reload()
    assert advised()[0] == "f16"
    assert "not 'row8'" in advised()[1]


def test_the_guides_codec_runs_and_is_checked_again_once_it_changes(services, guide, folder):
    guide.enable("row8_cache", True)
    model, code = services.library.at(folder), guide.folder / "row8_cache/worker.py"
    loaded = services.manager.load(model, {"cache_type": "row8", "threads": 1})
    assert loaded.backend.capabilities.cache_type == "row8"
    assert services.advisor.verdicts.get(model, loaded.plan) == "sound"
    guide.enable("row8_cache", False)
    request = Generate((Message("user", "Hi"),), Sampling(max_tokens=3, temperature=0))
    assert list(loaded.backend.generate(request))[-1].completion_tokens == 3

    guide.enable("row8_cache", True)
    code.write_text(code.read_text().replace("/ 127", "/ missing"))
    assert services.advisor.verdicts.get(model, loaded.plan) is None
    with pytest.raises(LoadstoneError, match=r"row8 cache of the extension row8_cache.*line 10"):
        services.manager.load(model, loaded.options)
    assert "NameError" in guide.named("row8_cache").fault

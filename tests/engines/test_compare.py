"""Comparisons of real models in real workers."""

import csv
import io
import json
import shutil
from dataclasses import replace

import psutil
import pytest
import torch

from loaders.engines.remote import dialect
from loaders.errors import LoadstoneError
from loaders.server_dialect import dialect_of
from modules.evaluation.compare import reading
from modules.evaluation.compare.comparison import Comparison
from modules.evaluation.compare.exports import EXPORTS
from modules.evaluation.compare.figures import Surprise
from modules.evaluation.compare.plain import as_text
from modules.evaluation.compare.verdict import judge
from modules.evaluation.runner import Task
from modules.progress import Cancelled
from modules.services import Services
from modules.serving.remotes import Changes
from tests.support.comparisons import compared, directly, figures
from tests.support.logits import read_tensors, rewrite
from tests.support.mock_server import MockServer, saying
from tests.support.product import Server
from tests.support.scripted import CHATML
from tests.support.tiny import edit_json, tiny_model

HOSTILE = "=1+1 <b>|\x1b[2J"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return Services(tmp_path_factory.mktemp("data"))


def shaken(model, folder, share):
    folder, random = shutil.copytree(model, folder), torch.Generator().manual_seed(1)
    weights = {k: v for k, v in read_tensors(folder).items() if "mlp" in k}
    noise = {k: share * torch.randn(v.shape, generator=random) for k, v in weights.items()}
    rewrite(folder, {k: (v + v.std() * noise[k]).to(v.dtype) for k, v in weights.items()})
    return folder


@pytest.fixture(scope="module")
def itself(services, tiny_llama):
    earlier, most = set(psutil.Process().children()), []
    task = Task(show=lambda _: most.append(len(set(psutil.Process().children()) - earlier)))
    comparison = compared(services, tiny_llama, tiny_llama, task=task)
    assert max(most) == 1  # worker at a time
    return comparison


def test_a_side_is_identical_to_itself(itself, services):
    found = itself.agreement
    assert (found.top_token, found.kl_mean, found.kl_worst) == (1, 0, 0)
    assert (itself.verdict.kind, itself.differences, itself.limits) == ("identical", (), ())
    assert Comparison.from_json(json.loads(EXPORTS["json"](itself))) == itself
    assert services.comparer.history.find(itself.id) == itself
    assert not services.comparer.scratch.exists()


def test_the_figures_are_those_of_transformers(services, tiny_llama, tmp_path):
    other = shaken(tiny_llama, tmp_path / "other", 2)
    comparison = compared(services, tiny_llama, other)
    assert figures(comparison) == pytest.approx(directly(tiny_llama, other), rel=0.01)
    assert comparison.verdict.kind == "different"
    exchange = next(each for each in comparison.exchanges if each.divergence)
    firsts = [branch.first for branch in exchange.divergence.branches]
    assert [said.likely[0].token for said in exchange.replies] == firsts  # as it is greedy


@pytest.mark.long
def test_those_of_a_trained_model_too(services, small_model, tmp_path):
    other = shaken(small_model, tmp_path / "other", 0.05)
    comparison = compared(services, small_model, other, loader="transformers", dtype="float32")
    assert figures(comparison) == pytest.approx(directly(small_model, other), rel=0.002)


@pytest.mark.parametrize(
    ("model", "loader"),
    [
        ("tiny_llama", "llama.cpp"),
        pytest.param("small_model", "llama.cpp", marks=pytest.mark.long),
        pytest.param("small_model", "transformers", marks=pytest.mark.long),
    ],
)
def test_a_q4_cache_differs_more_than_q8(services, model, loader, request):
    path = request.getfixturevalue(model)
    q8, q4 = (
        compared(services, path, (path, {"cache_type": each}), prompts=1, loader=loader)
        for each in ("q8", "q4")
    )
    assert 0 < 5 * q8.agreement.kl_mean < q4.agreement.kl_mean
    assert [(d.name, d.before, d.after) for d in q4.differences] == [
        ("plan.cache_type", "f16", "q4")
    ]


def test_another_template_is_a_finding_and_the_disk_is_bounded(
    services, tiny_llama, tmp_path, monkeypatch
):
    other = shutil.copytree(tiny_llama, tmp_path / "other")
    edit_json(other / "tokenizer_config.json", chat_template=f"Be brief. {CHATML}")
    monkeypatch.setattr(reading, "MOST_BYTES", 20_000)
    sizes, scratch = [], services.comparer.scratch
    task = Task(show=lambda _: sizes.append(sum(f.stat().st_size for f in scratch.iterdir())))
    comparison = compared(services, tiny_llama, other, task=task)
    assert "The rendered prompt differs for 2 of 2 prompts." in comparison.verdict.reasons
    assert "B: [[Be]] brief." in as_text(comparison)
    assert comparison.agreement.kl_worst == 0  # both read A's tokens
    assert 15_000 < max(sizes) <= 20_000
    assert f"taken at {comparison.agreement.kl_places} evenly spaced" in comparison.limits[0]


def test_other_tokenizers_get_what_can_be_compared(services, tiny_llama, tmp_path):
    other = tiny_model(tmp_path / "other", style="spm", trained=True)
    comparison = compared(services, tiny_llama, other)
    assert (comparison.same_vocabulary, comparison.agreement) == (False, None)
    assert comparison.verdict.reasons[0] == "They have different vocabularies."
    assert "Bits per byte  " in as_text(comparison)


def test_a_server_without_odds_gets_its_replies_compared(services, tiny_llama):
    refusal = 400, {"error": {"message": "No logprobs here."}}
    with MockServer(lambda body: refusal if "logprobs" in body else saying(HOSTILE)) as server:
        services.remotes.add("far", Changes(server.url, ""))
        comparison = compared(services, tiny_llama, services.remotes.models.find("far"))
    assert (comparison.verdict.kind, comparison.agreement) == ("unknown", None)
    assert comparison.limits[0].startswith("B's server gives no odds")
    assert comparison.exchanges[0].replies[1].text == HOSTILE
    assert "\x1b" not in as_text(comparison)
    rows = list(csv.reader(io.StringIO(EXPORTS["csv"](comparison))))
    assert rows[1][-1].startswith("'=1+1")


@pytest.mark.long
def test_a_server_that_scores_a_text_gets_all_but_kl(services, tiny_llama, tmp_path, monkeypatch):
    """Another Loadstone stands in for vLLM, whose `echo` it has too."""
    scoring = replace(dialect.DIALECT, echoes_odds=True)
    monkeypatch.setattr(dialect, "DIALECT", scoring)
    dialect_of.cache_clear()
    with Server("--no-ui", "--model", tiny_llama, data=tmp_path) as server:
        services.remotes.add("scoring", Changes(server.url, ""))
        far = services.remotes.models.find("scoring")
        both_ways = compared(services, tiny_llama, far), compared(services, far, tiny_llama)
    dialect_of.cache_clear()
    for each in both_ways:
        first, second = (side.text.perplexity for side in each.sides)
        assert (first, each.agreement.kl_mean) == (pytest.approx(second, rel=0.01), None)
        assert each.agreement.top_token > 0.95


def test_a_cancelled_one_leaves_nothing(services, tiny_llama):
    def cancel_when_reading(progress):
        task.is_cancelled = progress.stage == "Side A: Reading"

    task, before = Task(show=cancel_when_reading), services.comparer.history.files
    with pytest.raises(Cancelled):
        compared(services, tiny_llama, tiny_llama, task=task)
    assert (services.comparer.history.files, services.manager.busy) == (before, False)
    assert not services.comparer.scratch.exists()


def test_a_side_that_cannot_load_is_refused_before_the_other_runs(services, tiny_llama):
    absent = tiny_llama, {"environment": "llama.cpp-000000000000"}
    with pytest.raises(LoadstoneError, match=r"not installed\. llama\.cpp has: llama"):
        compared(services, tiny_llama, absent, task=Task(show=pytest.fail))


def test_each_threshold_decides_the_verdict(itself):
    def verdict(kl=0.01, top=0.93, perplexity=1.019, length=76, prompts=5):
        a, b = itself.sides
        b = replace(b, text=Surprise(a.text.perplexity * perplexity, 1))
        said = (replace(itself.exchanges[0].replies[0], text="x" * n) for n in (100, length))
        exchanges = (replace(itself.exchanges[0], replies=(*said,)),) * prompts
        agreement = replace(itself.agreement, kl_mean=kl, top_token=top)
        found = judge(replace(itself, sides=(a, b), agreement=agreement, exchanges=exchanges))
        return found.reasons[0] if found.kind == "different" else found.kind

    assert verdict() == verdict(length=10, prompts=4) == "close"
    assert verdict(kl=0.011) == "The mean KL divergence is 0.011."
    assert verdict(top=0.92) == "The top token agrees at only 92.0% of places."
    assert verdict(perplexity=0.97) == "B's perplexity is 3.0% lower."
    assert verdict(length=74) == "B's replies are typically 26% shorter."

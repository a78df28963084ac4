"""Several models, many clients and the load test, against real servers and real models."""

import json
import random
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.engines import repacked
from tests.support.llama_server import LlamaServer
from tests.support.processes import command_of
from tests.support.product import Server, loadstone, wait_until

# The same for every request, so only a request's own prompt can tell the model which digits.
ANY_CODE = 'root ::= "The code is " [0-9]{6}'
MOST_GROWTH_MIB = 8


@pytest.fixture(scope="module")
def library(tiny_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    gguf = repacked(tiny_llama, tmp_path_factory.mktemp("repacked"))
    for name in ("first", "second"):
        shutil.copy(gguf, folder / f"{name}.gguf")
    return folder


@pytest.fixture(scope="module")
def server(library, small_model, tmp_path_factory):
    flags = "--no-ui", "--model", small_model, "--model-dir", library, "--ctx-size", 2048
    with Server(*flags, data=tmp_path_factory.mktemp("data")) as running:
        yield running


def processes(server):
    started = psutil.Process(server.process.pid)
    family = [started, *started.children(recursive=True)]
    workers = [each for each in family if "runtime.worker" in command_of(each)]
    return workers[0].parent(), workers


def endings(server):
    """How many replies have ended for each reason."""
    counts = Counter()
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples if family.name == "loadstone_replies" else ():
            counts[sample.labels["finish_reason"]] += sample.value
    return counts


def ask_for_code(server, code, hangs_up):
    """Returns the reply's text, or as much of it as was read."""
    prompt = f"The code is {code}. Again, the code is {code}. What is the code?"
    body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "stream": True}
    body |= {"grammar": ANY_CODE + ' "." [a-z ]{900}' * hangs_up, "max_tokens": 500}
    text = ""
    with server.http.stream("POST", "/v1/chat/completions", json=body, timeout=1800) as response:
        assert response.status_code == 200, response.read()
        for event in httpx2.EventSource(response):
            if event.data != "[DONE]":
                text += event.json()["choices"][0]["delta"].get("content") or ""
            if hangs_up and "." in text:
                break
    return text.partition(".")[0]


def crowd(server, codes, clients):
    """Every tenth hangs up. Returns the memory of the app and the worker afterwards, in MiB."""
    hang_ups = [number % 10 == 3 for number in range(len(codes))]
    expected = endings(server) + Counter(cancelled=sum(hang_ups), stop=hang_ups.count(False))
    with ThreadPoolExecutor(clients) as threads:
        texts = list(threads.map(ask_for_code, [server] * len(codes), codes, hang_ups))
    wait_until(lambda: endings(server).total() == expected.total())
    assert endings(server) == expected  # so no reply went on without its client
    for code, text in zip(codes, texts, strict=True):
        if text != f"The code is {code}":  # then the model must make the same slip when alone
            assert text == ask_for_code(server, code, hangs_up=False)
    assert sum(str(code) in text for code, text in zip(codes, texts, strict=True)) > 0.95 * len(
        codes
    )
    app, (worker, *_) = processes(server)
    return [each.memory_info().rss / 2**20 for each in (app, worker)]


@pytest.mark.parametrize(
    ("warm_up", "count", "clients"),
    [(6, 10, 6), pytest.param(200, 1000, 32, marks=pytest.mark.long)],
)
def test_each_of_a_crowd_gets_its_own_reply_and_memory_stays_flat(server, warm_up, count, clients):
    codes = random.Random(count).sample(range(100_000, 1_000_000), warm_up + count)
    before, after = crowd(server, codes[:warm_up], clients), crowd(server, codes[warm_up:], clients)
    print(f"MiB of the app and the worker: {before} before, {after} after")
    assert after == pytest.approx(before, abs=MOST_GROWTH_MIB)


def test_named_models_load_side_by_side_and_the_users_own_stays(server):
    own, (_, before) = server.http.get("/health").json()["model"], processes(server)
    names = ["first", "second"] * 3
    with ThreadPoolExecutor(6) as threads:
        replies = list(
            threads.map(lambda n: server.chat("Hi", model=n, max_tokens=5).json(), names)
        )
    assert [reply["model"] for reply in replies] == names
    one, other = set(processes(server)[1]) - set(before)
    one.kill()
    wait_until(lambda: not one.is_running())
    wait_until(lambda: all(server.chat("Hi", model=n, max_tokens=1).is_success for n in names[:2]))
    assert {other, *before} < set(processes(server)[1])
    assert server.chat("Hi", max_tokens=1).json()["model"] == own


def bench(url, *flags, data):
    sizes = (
        "--requests",
        4,
        "--concurrency",
        2,
        "--rate",
        50,
        "--prompt-words",
        5,
        "--max-tokens",
        6,
    )
    result = loadstone("bench", "--serving", url, "--json", *sizes, *flags, data=data)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert (found["completed"], found["failed"], found["total_output_tokens"]) == (4, 0, 24)
    assert found["total_input_tokens"] > 4 * 12
    assert 0 < found["median_ttft_ms"] < found["median_e2el_ms"] < 1000 * found["duration"]
    return found


def test_the_load_test_measures_our_server(server, tmp_path):
    found = bench(server.url, data=tmp_path)
    assert (found["model"], found["degenerate"]) == ("SmolLM2-135M-Instruct", False)


def test_the_load_test_measures_llama_server(library, tmp_path):
    with LlamaServer(library / "first.gguf", key="marker") as llama:
        bench(f"{llama.url}/v1/completions", "--api-key", "marker", data=tmp_path)

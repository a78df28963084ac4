"""The load test's arithmetic, workloads and failures. Real servers are in tests/product."""

import json
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from loaders.errors import LoadstoneError
from modules.cli.main import main
from modules.evaluation.load_test import workload
from modules.evaluation.load_test.client import Endpoint
from modules.evaluation.load_test.degenerate import fault_of
from modules.evaluation.load_test.figures import Outcome, figures

KEY = "marker-key"


def outcome(chunks, asked, written, text="Fine words"):
    return Outcome(chunks, [text] + [""] * (len(chunks) - 1), asked, written)


def test_the_figures_of_known_timestamps():
    found = figures(
        [
            outcome([0.1, 0.2, 0.5], 10, 5),  # 400 ms over 4 gaps, though it came in 3 chunks
            outcome([0.2, 1.0], 20, 3),
            outcome([0.9], 30, 1),  # one token has no time per token
            Outcome([0.001, 9.0], ["a", "b"], 99, 99, "It broke."),
        ],
        duration=2.0,
    )
    expected = {"completed": 3, "failed": 1, "total_input_tokens": 60, "total_output_tokens": 9}
    expected |= {"request_throughput": 1.5, "input_throughput": 30, "output_throughput": 4.5}
    expected |= {"mean_ttft_ms": 400, "median_ttft_ms": 200, "p99_ttft_ms": 886}
    expected |= {"mean_tpot_ms": 250, "median_tpot_ms": 250, "p99_tpot_ms": 397}
    expected |= {"mean_e2el_ms": 800, "total_token_throughput": 34.5}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert (found["warnings"], found["degenerate"]) == ([], False)


@pytest.mark.parametrize("count", [1, 2, 7, 100, 333])
def test_percentiles_are_numpys(count):
    times = np.random.default_rng(count).exponential(size=count)
    found = figures([outcome([float(time)], 1, 1) for time in times], 1)
    assert found["p99_ttft_ms"] == pytest.approx(1000 * np.percentile(times, 99))
    assert found["p99_tpot_ms"] is None


def test_figures_that_cannot_be_trusted_say_so():
    found = figures([Outcome([0.01, 2.0, 2.1], ["", "!!!", "!!!"])], 1)
    degenerate, uncounted, early = found["warnings"]
    assert (found["degenerate"], found["total_output_tokens"]) == (True, 2)
    assert "one repeated character: 1" in degenerate
    assert "no token counts" in uncounted
    assert "2,000 ms" in early
    rare = figures([outcome([1], 1, 1, "")] + [outcome([1], 1, 1)] * 10, 1)
    assert (rare["degenerate"], rare["degenerate_replies"]) == (False, 1)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (" \n", "empty"),
        ("!!!!", "one repeated character"),
        ("Once upon" + "\ufffd" * 30, "one repeated character"),
        ("So " + "the cat " * 9 + "the c", "a short loop"),
        ("的是" * 6, "a short loop"),
        ("Yes", None),
        ("It is 1000000", None),
        ("Ha ha ha ha ha, said the king, and he went back into his tower.", None),
        ("A heading that is underlined, as some models like to\n" + "-" * 20, None),
    ],
)
def test_degenerate_replies(text, fault):
    assert fault_of(text) == fault


def test_a_seed_fixes_the_prompts_and_their_poisson_times():
    assert workload.synthetic(9, 20, 5, 1) == workload.synthetic(9, 20, 5, 1)
    assert len({each.text for seed in (1, 2) for each in workload.synthetic(9, 20, 5, seed)}) == 18
    gaps = np.diff(workload.arrivals(5000, 4, 1)).tolist()
    assert (statistics.mean(gaps), statistics.stdev(gaps)) == pytest.approx((0.25, 0.25), rel=0.05)
    assert workload.arrivals(3, None, 1) == [0, 0, 0]


def conversation(*turns):
    return {"conversations": [{"from": who, "value": text} for who, text in turns]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("as_lines", [False, True])
def test_sharegpt_files(tmp_path, encoding, as_lines):
    records = [
        conversation(("system", "Be brief"), ("human", "Où est la gare, ici ?"), ("gpt", "x" * 40)),
        conversation(("human", "Hi"), ("gpt", "Too short a question to use.")),
        conversation(("human", "long " * 1000), ("gpt", "Too long a question to use.")),
        conversation(("human", None), ("gpt", None)),
        {"conversations": None},
        None,
    ]
    lines = [json.dumps(each, ensure_ascii=False) for each in records]
    text = "\r\n".join(lines) if as_lines else f"[{','.join(lines)}]"
    (path := tmp_path / "chats.json").write_bytes(text.encode(encoding))
    assert (
        workload.sharegpt(path, 2, None, 0) == [workload.Question("Où est la gare, ici ?", 10)] * 2
    )
    assert workload.sharegpt(path, 1, 3, 0)[0].max_tokens == 3


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "cannot be read"), ("[{", "not JSON"), ("[]", "no conversation")]
)
def test_a_bad_sharegpt_file(tmp_path, text, cause):
    if text:
        (tmp_path / "chats.json").write_text(text)
    with pytest.raises(LoadstoneError, match=cause):
        workload.sharegpt(tmp_path / "chats.json", 1, None, 0)


def test_addresses():
    for path in ("", "/", "/v1/", "/v1/chat/completions"):
        assert Endpoint.at(f"http://a.test{path}", "") == Endpoint(
            "http://a.test/v1", "/chat/completions"
        )
    assert Endpoint.at("http://a.test/v1/completions", "").route == "/completions"
    for address in ("", "a.test:80", "http://", "http://a.test:x", f"http://me:{KEY}@a.test"):
        with pytest.raises(LoadstoneError, match="address") as refusal:
            Endpoint.at(address, "")
        assert KEY not in str(refusal.value)


def chunk(text, finish=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish}]}


GOOD = [
    chunk("Two"),
    chunk(" words", "stop"),
    {"usage": {"prompt_tokens": 7, "completion_tokens": 2}},
]


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn: a status and a message, or a stream's events."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.keys.add(self.headers["Authorization"])
        answer = self.server.answers.pop(0)
        if callable(answer):
            answer = answer()
        is_stream = isinstance(answer, list)
        self.send_response(200 if is_stream else answer[0])
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        if is_stream:
            self.wfile.write("".join(f"data: {json.dumps(e)}\r\n\r\n" for e in answer).encode())
        else:
            self.wfile.write(json.dumps({"error": {"message": answer[1]}}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def bench(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("LOADSTONE_BENCH_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def run(answers, *flags):
            server.answers, server.keys = answers, set()
            address, count = f"http://127.0.0.1:{server.server_port}", max(1, len(answers) - 1)
            flags = "--serving", address, "--model", "m", "--requests", count, *flags
            words = ["bench", *map(str, flags), "--data-dir", str(tmp_path)]
            with ThreadPoolExecutor(1) as thread:  # Playwright may have an event loop in this one
                status = thread.submit(main, words).result()
            out, err = capsys.readouterr()
            assert (server.keys, KEY in out + err) == ({f"Bearer {KEY}"}, False)
            return status, out, err

        yield run
        server.shutdown()


def test_failures_are_counted_with_their_causes(bench):
    answers = [GOOD, GOOD, (400, "It has 900 tokens."), (400, "It has 1,200 tokens.")]
    answers += [
        (429, f"\x1b[2JToo many for {KEY[:8]}***."),
        [chunk("Cut")],
        [chunk("a"), {"error": "Gone"}],
    ]
    status, out, _ = bench([*answers, [3]], "--json", "--concurrency", 1)
    found = json.loads(out)
    assert (status, found["completed"], found["total_input_tokens"]) == (0, 1, 7)
    assert {each["cause"]: each["count"] for each in found["failures"]} == {
        "HTTP 400: It has 900 tokens.": 2,
        "HTTP 429: [2JToo many for [key]": 1,
        "The stream ended before the reply did.": 1,
        "The stream failed: Gone": 1,
        "The stream holds an event that is not an OpenAI chunk.": 1,
    }


def test_a_run_with_no_success_fails(bench):
    status, out, err = bench([(401, "Wrong key.")])
    assert (status, out, "Wrong key. Give its key" in err) == (1, "", True)
    status, out, err = bench([GOOD, (500, "Broken.")])
    assert (status, "1 failed. HTTP 500: Broken." in out, "Every request" in err) == (1, True, True)


def test_requests_are_in_flight_together_up_to_the_concurrency(bench):
    together, flying, counts = threading.Barrier(3, timeout=30), [], []

    def answer():
        flying.append(1)
        together.wait()
        counts.append(len(flying))
        together.wait()
        flying.pop()
        return GOOD

    _, out, _ = bench([GOOD] + [answer] * 9, "--json", "--concurrency", 3)
    assert (json.loads(out)["completed"], max(counts)) == (9, 3)

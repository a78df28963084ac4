"""`batch` through the command line, with a real worker."""

import json
import os
import shutil
import subprocess

import pytest

from modules.cli.main import main
from modules.services import Services
from tests.support.batch import ScriptedJob, questions, read_records
from tests.support.engines import repacked
from tests.support.llama_server import LlamaServer
from tests.support.product import COMMAND, loadstone, reply_from, wait_until


@pytest.fixture
def job(tmp_path):
    return ScriptedJob(tmp_path)


@pytest.fixture
def run(job, capsys):
    """Gives what it printed: its counts, or else its errors."""

    def run(*flags, status=0):
        found, printed = main(job.arguments("--json", *flags)), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return run


def answers(records):
    return {id_: (record["text"], record["seed"]) for id_, record in records.items()}


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def test_three_kills_lose_and_double_no_row(job, run):
    job.write(questions(130))
    for kills in range(3):
        least, stall = 40 * kills + 10, os.environ | {"STALL": f"Question {40 * kills + 40}"}
        with job.start("--concurrency", 4, stderr=subprocess.DEVNULL, env=stall) as process:
            try:
                wait_until(lambda: lines_in(job.out) > least or process.poll())  # noqa: B023
                if not kills:
                    assert "Another job is writing" in run(status=1)
            finally:
                process.kill()
        assert least < lines_in(job.out) <= least + 30
        with job.out.open("ab") as file:
            file.write([b"", b'{"id": "q129", "text": "to', b"\0\0\0"][kills])
    kept = job.out.read_bytes().rpartition(b"\n")[0]
    assert run()["resumed"] == kept.count(b"\n") + 1
    assert job.out.read_bytes().startswith(kept)
    resumed = answers(job.records())
    assert resumed.keys() == {row["id"] for row in questions(130)}

    job.out.unlink()
    job.write(reversed([*questions(130)]))
    run()
    assert answers(job.records()) == resumed
    assert len({seed for _, seed in resumed.values()}) == 130


@pytest.mark.skipif(os.name == "nt", reason="Windows has no limit on a file's size")
def test_a_full_disk_stops_the_job_until_there_is_room(job, run):
    import resource

    size = 2**20  # more than any other file needs
    job.out.write_bytes(b" " * (size - 1000) + b"\n")
    (job.folder / "out.jsonl.job.json").touch()
    job.write(questions(20))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    process = job.start(stderr=subprocess.PIPE, preexec_fn=limit)
    assert "out.jsonl cannot be written: File too large" in process.communicate()[1]
    assert (process.returncode, job.out.stat().st_size) == (1, size)
    assert run()["answered"] == len(job.records()) == 20


def test_bad_rows_get_errors_and_can_be_mended_or_tried_again(job, run):
    bad = [{"id": "long", "prompt": "x" * 2000}, "{torn", {"id": "q1", "prompt": "Again"}]
    crash = {"id": "crash", "prompt": "CRASH"}
    job.write([*bad[:2], *questions(20), bad[2], crash, {"prompt": "Last"}])
    counts = run()
    codes = {id_: r["error"]["code"] for id_, r in job.records().items() if "text" not in r}
    assert codes == dict.fromkeys(["row-2", "row-23"], "bad_row") | {
        "long": "context_length_exceeded",
        "crash": "worker_crashed",
    }
    assert [counts[name] for name in ("rows", "answered", "failed")] == [25, 21, 4]

    job.write([bad[0], {"prompt": "Mended"}, *questions(20), bad[2], "{", {"prompt": "Last"}])
    counts = run()
    assert [counts[name] for name in ("resumed", "answered", "failed")] == [23, 22, 3]
    assert run("--retry-failed")["resumed"] == 22
    assert len(job.records()) == 25


def test_a_schema_that_cannot_be_used_fails_the_job_and_no_row(job, run):
    job.write(questions(50))
    assert "json_schema" in run("--json-schema", '{"type": "nothing"}', status=2)
    assert job.records() == {}
    (schema := job.folder / "schema.json").write_text('{"enum": ["a", "b"]}', "utf-16")
    run("--json-schema-file", schema)
    assert {json.loads(record["text"]) for record in job.records().values()} <= {"a", "b"}


def test_rows_may_be_added_but_other_rows_or_settings_are_refused_by_name(job, run):
    (job.data / "presets").mkdir(parents=True)
    (preset := job.data / "presets/Mine.yaml").write_text("top_k: 5")
    (job.data / "characters").mkdir()
    (job.data / "characters/ivo.json").write_text('{"name": "Ivo", "description": "A cook."}')
    (template := job.folder / "chat.jinja").write_text("{{ messages[-1].content }}")
    job.write(questions(3))
    run("--preset", "Mine")
    job.model = shutil.copy(job.model, job.folder / "moved.gguf")
    job.out.write_bytes(job.out.read_bytes().rstrip())  # as some editors save it
    job.write(questions(5))
    assert run("--preset", "Mine", "--concurrency", 1, "--threads", 2)["resumed"] == 3
    assert len(job.records()) == 5
    before = job.out.read_bytes()

    job.write([*questions(3), {"id": "q3", "prompt": "Another"}])
    assert "2 of the rows" in (message := run("--preset", "Mine", status=1))
    assert "('q3', 'q4')" in message

    preset.write_text("top_k: 6")
    job.model.write_bytes(job.model.read_bytes()[:-1] + b"\x01")
    flags = "--seed", 1, "--ctx-size", 512, "--character", "Ivo", "--chat-template", template
    flags += "--prompt", "Say {{prompt}}", "--extensions", "phrase_ban"
    message = run("--preset", "Mine", *flags, status=1).partition("other settings")[2]
    assert "sampling.top_k was 5, and is now 6" in message
    for name in "model.sha256", "seed", "plan.ctx_size", "character", "template", "prompt":
        assert f"\n  {name} was " in message
    assert "extensions.phrase_ban" in message
    assert job.out.read_bytes() == before


@pytest.mark.parametrize("has_job_file", [False, True])
@pytest.mark.parametrize("content", ["My notes", '{"id": 1, "text": "Mine"}', "a\nb\n"])
def test_an_out_that_is_not_ours_is_left_alone(job, run, content, has_job_file):
    job.write(questions(1))
    job.out.write_text(content)
    if has_job_file:
        (job.folder / "out.jsonl.job.json").write_text('{"format": 1, "settings": {}}')
    assert "was left as it is" in run(status=1)
    assert job.out.read_text() == content


def test_a_missing_column_fails_before_the_model_is_looked_for(job, run):
    job.write(questions(3))
    job.model = job.folder / "absent.gguf"
    assert "no column 'text'" in run("--prompt", "{{text}}", status=2)
    assert not job.out.exists()


def test_a_row_gets_the_reply_that_run_gives(small_model, tmp_path):
    (source := tmp_path / "in.csv").write_text("Capitals\nID;Land\nfr;France\njp;Japan", "utf-16")
    out, flags = tmp_path / "out.jsonl", ("--max-tokens", 10, "--temperature", 0.3)
    job = source, out, "--prompt", "What is the capital of {{land}}?", "--concurrency", 1
    result = loadstone("batch", small_model, *job, *flags, "--threads", 1, data=tmp_path)
    assert "2 of 2 rows are answered" in result.stdout, result.stderr
    assert " left, " in result.stderr
    france, japan = read_records(out).values()
    assert ("Paris" in france["text"], "Tokyo" in japan["text"]) == (True, True)
    question = "What is the capital of France?"
    alone = reply_from(small_model, question, *flags, "--seed", france["seed"], data=tmp_path)
    assert (alone["text"], alone["usage"]) == (france["text"], france["usage"])
    receipt = Services(tmp_path).ledger.find(france["receipt"])
    assert (receipt.source, receipt.seed) == ("batch", france["seed"])


def test_replicas_share_a_job_and_their_deaths_cost_no_row(job, tiny_llama):
    gguf, log = repacked(tiny_llama, job.folder), job.folder / "log.txt"
    job.write(questions(120))
    with LlamaServer(gguf) as first, LlamaServer(gguf) as second, log.open("wb") as errors:
        assert main(["remote", "add", "pair", first.url, second.url, f"--data-dir={job.data}"]) == 0
        flags = (
            "--max-tokens",
            "16",
            "--ban-eos-token",
            "--temperature",
            "0",
            "--data-dir",
            job.data,
        )
        command = [*COMMAND, "batch", "pair", job.source, job.out, *flags]
        with subprocess.Popen(command, stderr=errors) as process:
            try:
                for server in (first, second):
                    done = lines_in(job.out)
                    wait_until(lambda: lines_in(job.out) > done + 20 and server.busy_slots)  # noqa: B023
                    server.kill()
                wait_until(lambda: "Trying again" in log.read_text("utf-8"))
                first.start()
                assert process.wait() == 0, log.read_text("utf-8")
            finally:
                process.kill()
    tokens = {id_: record["usage"]["completion_tokens"] for id_, record in job.records().items()}
    assert tokens == {row["id"]: 16 for row in questions(120)}

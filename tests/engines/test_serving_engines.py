"""All that we can say to vLLM and SGLang, put to their own parsers and schemas."""

import ast
import itertools
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from loaders.engines import server_commands
from loaders.engines.vllm.engine import RequireKey
from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Message, Tool, Toolbox, ToolCall
from loaders.registry import find_loaders
from loaders.sampling import Sampling
from loaders.servers import Command
from loaders.settings import declared
from modules.paths import ROOT
from modules.planning.planner import rank_plans
from modules.serving.http.backend import HttpBackend
from modules.serving.servers.assignment import PRIVATE_ONLY, assign, instructions
from modules.serving.servers.log import ServerLog
from tests.support.models import AWQ, GPTQ, LLAMA_8B, LLAMA_70B, described, machine
from tests.support.servers.judges import Judge
from tests.support.sources import unpacked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="their wheels are for Linux")

SPECS = {spec.id: spec for spec in find_loaders() if spec.server}
CLUSTER = {"nodes": 3, "head_address": "10.0.0.1"}
HI = (Message("user", "Hi"),)
SHARED_TEMPLATES = ROOT.parent / "shared/data/templates"


def job_for(loader, cards=("RTX 3090",), config=LLAMA_8B, scheme=None, **options):
    model, hardware = described(config, scheme), machine(*cards)
    ranking = rank_plans(model, hardware, {"loader": loader, **options}, [SPECS[loader]])
    assert ranking.plans, ranking.rejected
    return assign(ranking.plans[0], Path("/models/a model's name"), model, hardware)


def invoke(loader, **options):
    return SPECS[loader].server.invoke(job_for(loader, **options))


@pytest.fixture(scope="module")
def judges():
    judges = {name: Judge(name, os.environ | invoke(name).variables) for name in SPECS}
    yield judges
    for judge in judges.values():
        judge.close()


@pytest.fixture
def adapter(tmp_path):
    (folder := tmp_path / "my, odd=adapter").mkdir()
    (folder / "adapter_config.json").write_text('{"r": 8, "rank_pattern": {"q_proj": 48}}')
    return str(folder)


@pytest.mark.parametrize("loader", SPECS)
def test_every_command_line_is_one_that_it_takes(loader, judges, adapter):
    judge, server = judges[loader], SPECS[loader].server
    choices = {"cache_type": "fp8", "quantise": "8bit", "lora": adapter, "batch_invariant": True}
    jobs = [job_for(loader, **{name: value}) for name, value in choices.items()]
    jobs += [job_for(loader, scheme=scheme) for scheme in (GPTQ, AWQ)]
    jobs += [job_for(loader, ["RTX 3090"] * 2, throughput=True, **choices, **CLUSTER)]
    thinking = ("", "add_generation_prompt <think>", "add_generation_prompt enable_thinking<think>")
    marks = zip(server_commands.CALL_MARKS, itertools.cycle(thinking))
    jobs += [replace(jobs[0], template=calls + thinks) for calls, thinks in marks]
    for job in jobs:
        call = server.invoke(job)
        parsed = judge.parse(call.arguments)
        assert (parsed["host"], parsed["port"]) == ("127.0.0.1", job.port)
        assert job.key in parsed["api_key"]
        assert job.path == parsed.get("model_tag", parsed.get("model_path"))
        assert not parsed["trust_remote_code"]
        own = (name for name in call.variables if name.startswith(loader.upper()))
        assert [name for name in own if not judge.knows(name)] == []


@pytest.mark.parametrize(
    ("loader", "wrong"),
    [
        *itertools.product(SPECS, ["--cache=1", "--dtype=fp16", "--quantization=exl2"]),
        *itertools.product(SPECS, ["--tool-call-parser=guess", "--reasoning-parser=guess"]),
        ("vllm", "--gpu-memory-utilization=1.5"),
        ("vllm", "--max-lora-rank=48"),
        ("vllm", "--kv-cache-dtype=q8"),
        ("sglang", "--kv-cache-dtype=fp8"),
    ],
)
def test_a_wrong_flag_would_be_found(loader, wrong, judges):
    with pytest.raises(ValueError, match=wrong[2:].partition("=")[2]):
        judges[loader].parse([*invoke(loader).arguments, wrong])
    assert not judges[loader].knows(f"{loader.upper()}_GUESS")


def test_vllms_flags_follow_the_plan(judges, adapter):
    options = {"cache_type": "fp8", "ctx_size": 4096, "lora": adapter, "throughput": True}
    call = invoke("vllm", cards=["RTX 3090"] * 4, config=LLAMA_70B, scheme=AWQ, **options)
    parsed = judges["vllm"].parse(call.arguments)
    expected = {"kv_cache_dtype": "fp8", "max_model_len": 4096, "dtype": "float16"}
    expected |= {"tensor_parallel_size": 4, "pipeline_parallel_size": 1, "max_lora_rank": 64}
    assert parsed.items() >= (expected | {"max_num_seqs": call.slots}).items()
    (module,) = parsed["lora_modules"]
    assert (module["name"], module["path"]) == (call.model, adapter)
    assert call.variables["VLLM_NO_USAGE_STATS"] == "1"
    assert parsed["middleware"] == [f"{RequireKey.__module__}.{RequireKey.__name__}"]


@pytest.mark.parametrize("options", [{}, {"throughput": True}, {"gpu_split": (40,)}])
def test_their_shares_are_what_the_plan_counts(judges, options):
    """Each takes its share of something else: all the memory, or what is free."""
    model, hardware = described(LLAMA_8B, GPTQ), machine("RTX 5090")
    hardware = replace(hardware, gpus=(replace(hardware.gpus[0], free_mib=20_000),))
    for loader, spec in SPECS.items():
        (plan,) = rank_plans(model, hardware, options, [spec]).plans
        call = spec.server.invoke(assign(plan, Path("model"), model, hardware))
        parsed, (use,) = judges[loader].parse(call.arguments), plan.placement.gpus
        if loader == "vllm":
            assert 0 <= use.total - 900 - parsed["gpu_memory_utilization"] * 32 * 1024 < 40
        else:
            assert (
                use.total - use.working < parsed["mem_fraction_static"] * 19_100 < use.total - 900
            )
        assert plan.fits
        assert (use.total > 18_000) == ("throughput" in options)


@pytest.mark.parametrize("loader", SPECS)
def test_it_is_shown_its_gpus_by_number(loader):
    job = job_for(loader, ["RTX 3090"] * 2, throughput=True)
    gpus = (replace(gpu, id=f"GPU-{n}", index=n) for gpu, n in zip(job.gpus, (1, 3), strict=True))
    variables = SPECS[loader].server.invoke(replace(job, gpus=tuple(gpus))).variables
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["HIP_VISIBLE_DEVICES"]) == ("1,3", "")


def test_sglangs_nodes_agree_and_none_is_given_the_key(judges):
    job = job_for("sglang", ["RTX 3090"] * 2, **CLUSTER)
    call = SPECS["sglang"].server.invoke(job)
    head = judges["sglang"].parse(call.arguments)
    others = [judges["sglang"].parse(command.words[3:]) for command in call.other_nodes]
    assert (head["tp_size"], head["pp_size"], head["dist_init_addr"]) == (2, 3, "10.0.0.1:29500")
    assert [node["node_rank"] for node in (head, *others)] == [0, 1, 2]
    for node in others:
        assert {name for name in head if head[name] != node[name]} == {
            "node_rank",
            "port",
            "api_key",
        }
        assert node["api_key"] is None


def test_rays_commands_have_only_its_own_flags():
    script = unpacked("vllm", "ray", ("ray/scripts/scripts.py",)) / "ray/scripts/scripts.py"
    functions = (node for node in ast.parse(script.read_bytes()).body if hasattr(node, "name"))
    start = next(node for node in functions if node.name == "start")
    is_bare = {
        option.args[0].value: any(each.arg == "is_flag" for each in option.keywords)
        for option in start.decorator_list
        if getattr(option, "args", None) and isinstance(option.args[0], ast.Constant)
    }
    call = invoke("vllm", **CLUSTER)
    assert len(call.other_nodes) == 2
    for program, verb, *flags in (call.first, call.other_nodes[0].words):
        assert (program, verb) == ("ray", "start")
        assert all(is_bare[flag.partition("=")[0]] == ("=" not in flag) for flag in flags)
    assert f"--address={call.variables['RAY_ADDRESS']}" in call.other_nodes[0].words
    assert not invoke("vllm").first


def test_a_printed_command_reaches_its_program_as_it_was_meant(tmp_path):
    (programs := tmp_path / "it's $HOME").mkdir()
    (programs / "show").write_text('#!/bin/sh\nprintf "%s\\n" "$ODD" "$@"')
    (programs / "show").chmod(0o755)
    words = ("--model-path=/a b/$(false)/`false`;*", json.dumps({"it's": "é"}))
    text = instructions("sglang", [Command(("show", *words), {"ODD": "a 'b'"})], programs)
    shown = subprocess.check_output(["sh", "-c", text.splitlines()[-1]], text=True)
    assert shown.splitlines() == ["a 'b'", *words]
    assert PRIVATE_ONLY in text


@pytest.fixture(scope="module")
def recorder():
    """It keeps what it is asked, and answers just enough for the next request to be made."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            asked.append((self.path, body))
            prompt = "It may add or wait."  # one that names no tool would be refused
            choice = {"text": "", "message": {"content": ""}, "finish_reason": "stop"}
            answer = {"tokens": [5, 6], "prompt": prompt, "text": prompt, "choices": [choice]}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", asked
        server.shutdown()


@pytest.fixture(params=SPECS)
def send(request, recorder, judges):
    """Makes a request as the app does. Returns the samplers that the engine takes from it."""
    address, asked = recorder
    dialect = SPECS[request.param].server.dialect({"batch_invariant": True})
    backend, judge = HttpBackend([address], "model", dialect, 4096), judges[request.param]
    backend.learn_thinking()

    def send(generate):
        list(backend.generate(generate))
        while asked:
            path, body = asked.pop(0)
            if path == "/tokenize":  # these do not change the prompt
                body = {
                    k: v for k, v in body.items() if k not in ("tool_choice", "parallel_tool_calls")
                }
            result = judge.read(path, body)
            for route in (dialect.tokenise, dialect.spell, dialect.render):
                assert route.path != path or route.answers in result
        return result

    send.dialect, send.judge = dialect, judge
    yield send
    backend.close()
    asked.clear()


def test_every_kind_of_request_is_one_that_it_takes(send):
    call = ToolCall("call_1", "add", '{"a": 1}')
    turns = (Message("system", "Be"), *HI, Message("assistant", "", reasoning="Hm", calls=(call,)))
    turns += (Message("tool", "1", name="add", call_id=call.id),)
    tools = (Tool("add", "Adds", '{"type": "object"}', strict=True), Tool("wait"))
    requests = [Generate(turns, toolbox=Toolbox(tools, c)) for c in ("auto", "none", "required")]
    requests += [Generate(HI, prefill="Well", thought="Hm"), Generate(HI, odds=20)]
    requests += [Generate(HI, role="user"), Generate((), text="Hi", odds=5)]
    requests += [Generate((), tokens=(1, 2)), Generate((), text="Hi", odds=0, prompt_odds=True)]
    refused = []
    for request in requests:
        try:
            send(request)
        except LoadstoneError as error:
            refused.append(error.code)
    assert refused == ["unsupported_parameter"] * len(
        {"role", "prompt_odds"} & set(send.dialect.lacks)
    )


def test_each_samplers_whole_range_is_taken_or_refused_by_us(send):
    for name, setting in declared(Sampling).items():
        if name in send.dialect.samplers and setting.kind in (int, float):
            for value in (setting.minimum, setting.maximum or 1000, 1, 2, -2):
                with suppress(LoadstoneError):  # not a ValueError, which is the engine's refusal
                    send(Generate(HI, Sampling(**{name: setting.parse(name, value)})))
    with pytest.raises(LoadstoneError, match="presence_penalty must be from -2 to 2, not 3"):
        send(Generate(HI, Sampling(presence_penalty=3)))


def test_each_sampler_arrives_as_it_was_meant(send):
    plain = {"temperature": 0.5, "top_k": 7, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.5}
    plain |= {"presence_penalty": -1, "frequency_penalty": 2}
    stops = [f"stop {number}" for number in range(20)]
    others = {"seed": 2**64 - 1, "max_tokens": 9, "stop": tuple(stops), "ban_eos_token": True}
    others |= {"logit_bias": {"5": 2.0}, "banned_tokens": (6,)}
    taken = send(Generate(HI, Sampling(**plain, **others)))
    assert taken.items() >= (plain | {"ignore_eos": True}).items()
    assert taken["logit_bias"] == {"5": 2, "6": -100}
    assert taken.get("seed", taken.get("sampling_seed")) == 2**63 - 1
    assert taken.get("max_tokens", taken.get("max_new_tokens")) == 9
    assert (taken["stop"] or taken["stop_strs"]) == stops
    assert send(Generate(HI))["top_k"] in (0, 2**30)  # all of them

    constraints = {"json_schema": '{"type": "boolean"}', "regex": "a+b", "grammar": "root ::= 'a'"}
    for (name, text), mark in zip(constraints.items(), ("boolean", "a+b", "root ::="), strict=True):
        assert mark in str(send(Generate(HI, Sampling(**{name: text})))), name
    assert send.dialect.samplers.keys() == {*plain, *others, *constraints}


@pytest.mark.parametrize("wrong", [{"typical_p": 0.5}, {"top_p": 0}, {"presence_penalty": 3}])
def test_a_wrong_field_would_be_found(send, wrong):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    with pytest.raises(ValueError, match=next(iter(wrong))):
        send.judge.read("/v1/chat/completions", body | wrong)


@pytest.mark.parametrize(
    ("template", "style"),
    [
        ("{% if add_generation_prompt %}<think>{% endif %}", "always"),
        ("{{ text.split('<think>') }}{% if add_generation_prompt %}Bot:{% endif %}", ""),
    ],
)
def test_only_a_template_that_opens_a_thought_gets_a_reasoning_parser(template, style):
    assert server_commands.thinking_style(template) == style


def test_sglang_is_said_to_lack_seeds_unless_it_is_batch_invariant():
    assert "seed" in SPECS["sglang"].server.dialect({}).lacks
    assert "--enable-deterministic-inference" in invoke("sglang", batch_invariant=True).arguments


def test_every_route_of_vllm_needs_the_key(monkeypatch):
    monkeypatch.setattr(
        sys, "argv", ["vllm", *SPECS["vllm"].server.invoke(job := job_for("vllm")).arguments]
    )
    client = TestClient(RequireKey(PlainTextResponse("fine")))
    assert client.post("/invocations").status_code == 401
    assert (
        client.post("/invocations", headers={"Authorization": f"Bearer {job.key}"}).text == "fine"
    )


@pytest.mark.parametrize(
    "line",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "(EngineCore pid=9) ValueError: No available memory for the cache blocks. Try increasing",
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
    ],
)
def test_running_out_of_memory_has_its_own_code(line):
    log = ServerLog("Starting", {}, "secret")
    for each in (line, *["unwinding"] * 30):
        log.add(each)
    assert log.failure(1).code == "out_of_memory"
    log.forget_causes()
    assert log.failure(1).code == "worker_crashed"


@pytest.mark.skipif(not SHARED_TEMPLATES.is_dir(), reason="the real templates are not here")
@pytest.mark.parametrize(
    ("name", "styles"),
    [
        ("Mistral-Small-3.2-24B-Instruct-2506", ("mistral", "")),
        ("Qwen-QwQ-32B", ("hermes", "switched")),
        ("Qwen-Qwen2.5-7B-Instruct", ("hermes", "")),
        ("Qwen-Qwen3-0.6B", ("hermes", "switched")),
        ("Qwen3.5-4B", ("qwen_xml", "switched")),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", ("", "switched")),
        ("google-gemma-2-2b-it", ("", "")),
        ("google-gemma-4-31B-it", ("gemma", "gemma")),
        ("meta-llama-Llama-3.1-8B-Instruct", ("llama", "")),
        ("openai-gpt-oss-120b", ("harmony", "harmony")),
    ],
)
def test_real_templates_get_their_parsers(name, styles):
    template = (SHARED_TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")
    assert (
        server_commands.call_style(template),
        server_commands.thinking_style(template),
    ) == styles

"""A template or a grammar is a stranger's program. Whatever it does, the worker goes on."""

import json
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from loaders.protocol import Done, Message
from loaders.runtime.prompt import PromptFormat
from loaders.runtime.template import ChatTemplate
from loaders.sandbox import process, templates
from modules.paths import ROOT
from tests.runtime.test_templates import OWN, REAL, engine_for
from tests.support import tools
from tests.support.damage import damaged_bytes, refusal_under_cap
from tests.support.processes import is_alive
from tests.support.product import wait_until
from tests.support.scripted import CHATML, Bench, ScriptedEngine, conversation

ENDLESS = "{% for _ in range(99999) %}" * 2 + "{% endfor %}" * 2
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits its memory")


def grown(start, step, then=""):
    return (
        f"{{% set n = namespace(a={start}, b={start}) %}}{{% for _ in range(60) %}}"
        f"{{% set n.a = {step} %}}{{% set n.b = [n.b, n.b] %}}{{% endfor %}}{then}"
    )


def assert_refused_and_serving(source, cause):
    bench = Bench(ScriptedEngine(["ok"]))
    (failure,) = bench.ask(template=source).events
    assert failure.code == "invalid_template"
    assert cause in failure.message
    assert len(failure.message) < 600
    assert bench.ask().text == "ok"


@pytest.mark.known_fault("a model's chat template runs without a sandbox")
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ '{0.__class__}'.format(messages) }}", "unsafe"),
        ("{{ raise_exception | attr('__globals__') }}", "unsafe"),
        ("{{ namespace().__class__ }}", "unsafe"),
        ("{% include 'marker.txt' %}", "no loader"),
        ("{{ 'a' * 10**10 }}", "more than 512 MiB"),
        ("{{ 9 ** (9 ** 9) }}", "more than 512 MiB"),
        ("{% for _ in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "1,000,000 characters"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        pytest.param("{{" + "(" * 5000 + "1" + ")" * 5000 + "}}", "recursion", id="nested"),
        pytest.param(" " * 256_001, "longer than 256,000 characters", id="long"),
        ("{{ raise_exception('No' * 99999) }}", "NoNo"),
        ("a\n{% if %}", "line 2"),
        ("Nothing", "leaves the user's message out"),
    ],
)
def test_a_bad_template_is_stopped_and_explained(source, cause):
    assert_refused_and_serving(source, cause)


@pytest.mark.parametrize(
    "source",
    [
        ENDLESS,
        grown(1, "[n.a, n.a]", "{{ n.a == n.b }}"),  # one call that never returns
        pytest.param("{{ 1 | round(-99999999) }}", id="while it is compiled"),
        pytest.param(
            "{% if messages | length > 1 %}" + ENDLESS + "{% endif %}" + CHATML, id="late"
        ),
    ],
)
def test_a_slow_template_is_ended_once(source, monkeypatch):
    monkeypatch.setattr(process, "MAX_SECONDS", 0.3)
    with pytest.raises(LoadstoneError, match=r"ran for more than 0\.3 seconds"):
        PromptFormat(ScriptedEngine(), source)
    monkeypatch.undo()
    assert isinstance(Bench(ScriptedEngine(["ok"])).ask().end, Done)


@on_linux
@pytest.mark.parametrize(
    "source",
    [
        "{{ 'a' | center(2000000000) }}",
        "{{ 'a\nb' | indent(2000000000) }}",
        "{{ range(99999) | join('a' * 99999) }}",
        "{{ ('a' * 99999) | replace('a', 'a' * 99999) }}",
        "{{ '%2000000000s' | format('a') }}",
        "{{ '{:2000000000}'.format('a') }}",
        "{{ [[1]] | tojson(indent=2000000000) }}",
        grown("'a'", "n.a ~ n.a"),
        grown("[1]", "n.a + n.a"),
    ],
)
def test_no_filter_method_or_operator_can_fill_the_memory(source, monkeypatch):
    monkeypatch.setattr(process, "MAX_MEBIBYTES", 96)
    assert_refused_and_serving(source, "more than 96 MiB of memory")


@on_linux
def test_the_usual_limit_holds_within_a_lower_one_of_the_users():
    code = """
        from loaders.sandbox.templates import check_limits
        check_limits("{{ 'a'.ljust(2000000000) }}")
    """
    assert "MiB of memory" in refusal_under_cap(code, mebibytes=256)


def test_a_servers_template_may_refuse_a_question_but_not_pass_a_limit(monkeypatch):
    templates.check_limits("{{ raise_exception('No') }}")
    monkeypatch.setattr(process, "MAX_SECONDS", 0.1)
    with pytest.raises(LoadstoneError, match="ran for more than"):
        templates.check_limits(ENDLESS)


def chained(count, step):
    """Each definition is made of the next."""
    parts = {f"a{n}": step({"$ref": f"#/$defs/a{n + 1}"}) for n in range(count)}
    return {"properties": {"a": {"$ref": "#/$defs/a0"}}, "$defs": parts | {f"a{count}": {}}}


RULES = "".join(f'r{n} ::= "a" r{n + 1}\n' for n in reversed(range(6000)))


@pytest.mark.parametrize(
    ("values", "limits", "cause"),
    [
        ({"grammar": f'r6000 ::= "a"\n{RULES}root ::= r0'}, {}, "nested too deeply"),
        ({"grammar": "root ::= " + "[" * 200_000}, {"MAX_SECONDS": 0.3}, "0.3 seconds"),
        pytest.param({"regex": r"\w" * 400_000}, {"MAX_MEBIBYTES": 96}, "96 MiB", marks=on_linux),
    ],
    ids=["stack", "time", "memory"],
)
def test_a_grammar_that_would_end_the_worker_is_refused(values, limits, cause, monkeypatch):
    bench = Bench(ScriptedEngine(["ok"]))
    bench.ask(max_tokens=0)
    with monkeypatch.context() as patch:
        for name, value in limits.items():
            patch.setattr(process, name, value)
        (failure,) = bench.ask(**values).events
    assert (failure.code, failure.param) == ("invalid_request", *values)
    assert cause in failure.message
    assert bench.ask(regex="ok").text == "ok"


def test_a_tool_whose_choices_multiply_without_end_is_called_with_a_warning():
    schema = chained(8, lambda next_one: {"anyOf": [next_one] * 20})
    model, offered = tools.model_for("tagged"), tools.Tool("add", parameters=json.dumps(schema))
    reply = model.says(model.writing(tools.call("add", a=1)), tools=(offered,), choice="required")
    assert tools.calls_of(reply) == [("add", {"a": 1})]
    assert "anyOf" in reply.end.warnings[0]


def test_a_sandbox_that_was_killed_is_started_again():
    (first := process.shared_sandbox().start()).kill()
    first.wait()
    assert "text0." in ChatTemplate(CHATML).render(conversation("user"))


def test_a_sandbox_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if "site-packages" not in path])
    with pytest.raises(LoadstoneError, match="No module named 'jinja2'"):
        templates.check_limits(CHATML)


def test_what_the_system_prints_is_not_taken_for_an_answer(monkeypatch):
    """As ld.so does of a stale LD_PRELOAD, and macOS of its malloc."""
    monkeypatch.setattr(process, "_START", rf"import os; os.write(2, b'1\nno'); {process._START}")
    templates.check_limits(CHATML)


def test_the_sandbox_does_not_outlive_its_owner():
    code = "import loaders.sandbox.process as p; s = p.Sandbox(); print(s.start().pid); input()"
    command = [sys.executable, "-u", "-c", code]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as owner:
        sandbox = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
    wait_until(lambda: not is_alive(sandbox), 20)


def test_half_a_surrogate_pair_from_a_template_is_replaced():
    assert ChatTemplate(r"{{ '\ud83d' }}").render([]) == "\ufffd"


@pytest.mark.parametrize("name", REAL)
def test_real_templates_render_a_long_chat(name):
    roles = ["system", *["user", "assistant"] * 200, "user"]
    chat = [Message(role, f"<{n}>" + "word " * 600) for n, role in enumerate(roles)]
    prompt = ChatTemplate(engine_for(name)["template"]).render(chat[1:])
    assert len(prompt) > templates.MAX_ADDED
    assert all(f"<{n}>" in prompt for n in (1, 200, 401))


@pytest.mark.parser
@given(
    damaged_bytes(*(each.encode() for each in (OWN | tools.OWN).values() if each)), st.booleans()
)
def test_a_damaged_template_gives_a_prompt_or_a_clear_error(data, has_tools):
    bench = Bench(ScriptedEngine([], context=100_000, batch_limit=4096))
    toolbox = tools.Toolbox((tools.ADD,)) if has_tools else None
    end = bench.ask(template=data.decode(errors="replace"), toolbox=toolbox).end
    assert isinstance(end, Done) or end.code in ("invalid_template", "invalid_request"), end

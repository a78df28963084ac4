"""Templates that take tools, and a scripted model that writes calls as each template does."""

import functools
import json
import re

import pytest

from loaders.protocol import Generate, Message, Tool, Toolbox, ToolCall
from loaders.runtime.prompt import PromptFormat
from modules.paths import ROOT
from tests.support.scripted import CHATML, Bench, ScriptedEngine

SHARED = ROOT.parent / "shared/data/templates"


def _own(call, tools="{{ tools | tojson }}"):
    return (
        "{% if tools %}<|tools|>" + tools + "{% endif %}{% for m in messages %}<|{{ m.role }}|>"
        "{{ m.content }}{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}"
        "</s>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )


# Our own, each with one habit of real templates.
OWN = {
    "plain": None,
    "chatml": CHATML,
    "json": _own("<|call|>{{ f.name }}<|id|>{{ c.id }}<|with|>{{ f.arguments | tojson }}"),
    "tagged": _own(
        "<call>{{ f.name }}{% for k, v in f.arguments.items() %}<|key|>{{ k }}<|value|>"
        "{{ v if v is string else v | tojson }}<|done|>{% endfor %}</call>"
    ),
    "quoted": "{% macro show(v) %}{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is mapping %}"
    "{{ '{' }}{% for k, x in v | dictsort %}{{ k }}:{{ show(x) }}{{ ',' if not loop.last }}"
    "{% endfor %}}{% elif v is sequence %}[{% for x in v %}{{ show(x) }}"
    "{{ ',' if not loop.last }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
    + _own("<|call|>{{ f.name }}{{ show(f.arguments) }}<|called|>", tools=""),
    "unreadable": _own("{{ f.name }}({{ f.arguments.values() | join(', ') }})"),
}
MISTRAL, QWEN3, QWEN35 = "Mistral-Small-3.2-24B-Instruct-2506", "Qwen-Qwen3-0.6B", "Qwen3.5-4B"
DEEPSEEK, GEMMA4 = "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "google-gemma-4-31B-it"
LLAMA, GPT_OSS = "meta-llama-Llama-3.1-8B-Instruct", "openai-gpt-oss-120b"
REAL = (
    *(MISTRAL, QWEN3, QWEN35, DEEPSEEK, GEMMA4, LLAMA, GPT_OSS),
    *("Qwen-QwQ-32B", "Qwen-Qwen2.5-7B-Instruct", "google-gemma-2-2b-it"),
)
TEMPLATES = (*OWN, *REAL)
_CONTROL = re.compile(r'<[|｜][\w▁"]+[|｜]?>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}]')


def tool(name, description="", *, strict=False, **properties):
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    return Tool(name, description, json.dumps(schema), strict)


def call(name, id_="call_1", /, **arguments):
    return ToolCall(id_, name, json.dumps(arguments))


ADD = tool("add", "Adds two numbers.", a={"type": "integer"}, b={"type": "integer"})
NOTE = tool("add_note", "Keeps a note.", text={"type": "string"})


@functools.cache
def engine_for(name):
    if name in REAL and not SHARED.is_dir():
        pytest.skip("the real templates are not beside this checkout")
    source = OWN[name] if name in OWN else (SHARED / f"{name}.jinja").read_text(encoding="utf-8")
    roles = ("<|user|>", "<|assistant|>", "<|tool|>", "<|constrain|>", "<|python_tag|>", "<think>")
    controls = sorted({*_CONTROL.findall(source or ""), *roles})
    return {"template": source, "controls": ("<s>", "</s>", *controls), "context": 32_768}


class Model:
    """Says whatever it is told to, a byte or a control token at a time, where it is allowed to."""

    def __init__(self, name, pieces=()):
        self.engine = ScriptedEngine(pieces, **engine_for(name), batch_limit=32_768)
        self._pieces = dict(zip(pieces, self.engine.script, strict=True))
        self._bench = Bench(self.engine)
        self._format = PromptFormat(self.engine)

    def prompt(self, messages, *tools, **options):
        request = Generate((), toolbox=Toolbox(tools, **options))
        return self._format.build(messages, request)

    def writing(self, *calls):
        """These calls as the template renders them, up to the end of the turn."""
        asked = Message("user", "Go.")
        answers = [Message("tool", "The result.", call_id=each.id) for each in calls]
        prompt = self.prompt([asked, Message("assistant", "", calls=calls), *answers], ADD)
        text = prompt.text.rpartition("Go.")[2].partition("The result.")[0]
        return text[text.index(prompt.calling.syntax.openers[0]) :]

    def says(self, *script, tools=(ADD, NOTE), choice="auto", only=(), parallel=True, **options):
        """It goes on to answer, if its template has opened a thought."""
        toolbox = Toolbox(tools, choice, only, parallel)
        if self.prompt([Message("user", "Hi")]).text.endswith("<think>\n"):
            script = script if "</think>" in "".join(script) else ("</think>", *script)
        spelt = ([self._pieces[x]] if x in self._pieces else self.engine.encode(x) for x in script)
        self.engine.script = [token for tokens in spelt for token in tokens]
        return self._bench.ask(toolbox=toolbox, **{"max_tokens": 2000, "seed": 1} | options)


model_for = functools.cache(Model)


def calls_of(reply):
    found = (event for event in reply.events if isinstance(event, ToolCall))
    return [(each.name, json.loads(each.arguments)) for each in found]

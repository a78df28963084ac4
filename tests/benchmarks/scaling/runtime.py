"""What a worker reads, an extension's files, and a reply's Markdown."""

import json

from loaders import protocol
from loaders.protocol import Generate, Message
from loaders.reasoning import THINK, ReasoningSplitter
from loaders.runtime.prefix_disk import PrefixDisk
from loaders.runtime.tools.reader import CallReader
from loaders.sampling import Sampling
from loaders.sandbox import grammars, jinja
from loaders.settings import updated
from loaders.stops import StopFilter
from modules.extensions.manifest import read_manifest
from modules.ui.prose import blocks, inline, mathml
from tests.support import tools
from tests.support.scripted import CHATML


def chat(size):
    return [Message(("user", "assistant")[n % 2], "A few words. " * 30) for n in range(size)]


def template(size, _):
    """This and the grammars run here, since the sandbox's time would not be counted."""
    variables = {"messages": [*map(vars, chat(size))]}
    return lambda: jinja.run(CHATML, variables, "2030-01-01", 10**9)


def line(size, _):
    data = protocol.encode(1, Generate(tuple(chat(size))))
    return lambda: protocol.decode(data)


def biases(size, _):
    text = ", ".join(f"{token}: -1.5" for token in range(size))
    return lambda: updated(Sampling(), {"logit_bias": text})


def constraint(name, write):
    def prepare(size, _):
        source = write(size)
        return lambda: grammars.run(name, source)

    return prepare


def rules(size):
    names = " | ".join(f"r{n}" for n in range(size))
    return f"root ::= ({names})+\n" + "".join(f'r{n} ::= "w{n}" [ ,]\n' for n in range(size))


def schema(size):
    fields = {f"p{n}": {"type": "string"} for n in range(size)}
    return json.dumps({"type": "object", "properties": fields, "required": [*fields]})


def streamed(make_reader, text):
    pieces = [text[at : at + 4] for at in range(0, len(text), 4)]

    def read():
        feed = make_reader()
        return [feed(piece) for piece in pieces]

    return read


def call(name):
    def prepare(size, _):
        model = tools.model_for(name)
        calling = model.prompt([Message("user", "Hi")], tools.NOTE).calling
        text = model.writing(tools.call("add_note", text="if (a > b) { c(); }\n" * (size // 20)))

        def make_reader():
            reader = CallReader(calling, "")
            return lambda piece: [*reader.feed(piece)]

        return streamed(make_reader, text)

    return prepare


def reasoning(size, _):
    return streamed(lambda: ReasoningSplitter(THINK, "<think>").feed, "a < b, so " * (size // 10))


def stops(size, _):
    return streamed(lambda: StopFilter([f"a{n}" for n in range(size)]).feed, "a cat " * 100)


def saved_cache(size, folder):
    disk, tokens = PrefixDisk(), [*range(size)]
    disk.terms = protocol.KeepCaches(disk_bytes=2**30, folder=str(folder))
    disk.write("chat", tokens, memoryview(bytes(1000 * size)))
    disk.wait()
    return lambda: (disk.fetch("chat", disk.tokens("chat")).result(), disk.let_go())


def extension(name, start, entry, end=""):
    def prepare(size, folder):
        (folder / name).write_text(start + "".join(map(entry.format, range(size))) + end)
        return lambda: read_manifest("mine", folder, "folder")

    return prepare


def markdown(start, unit):
    def prepare(size, _):
        text = start + "".join(unit.replace("N", str(n)) for n in range(size))

        def read():
            inline._kept.cache_clear()
            mathml.draw_formula.cache_clear()
            return blocks.draw(blocks.parse(text))

        return read

    return prepare


CASES = {
    "Messages through a template": (200, template),
    "Messages in a worker's request": (200, line),
    "Tokens in logit_bias": (1_000, biases),
    "Rules of a GBNF grammar": (50, constraint("grammar", rules)),
    "Properties of a JSON schema": (50, constraint("json_schema", schema)),
    "Characters of a streamed call in JSON": (5_000, call("chatml")),
    "Characters of a streamed call in tags": (5_000, call("tagged")),
    "Characters of streamed reasoning": (5_000, reasoning),
    "Stop strings": (20, stops),
    "Tokens of a saved cache": (2_000, saved_cache),
    "Settings in extension.yaml": (
        20,
        extension("extension.yaml", "settings:\n", "  s{}: {{type: int}}\n"),
    ),
    "Params in script.py": (20, extension("script.py", "params = {", "'p{}': 1,\n", "}")),
    "Paragraphs of Markdown": (20, markdown("", "Some **words**, `code` and $x_{N}^2$.\n\n")),
    "Sentences of one paragraph": (100, markdown("", "Some *words* and [N](https://a.test). ")),
    "Rows of a table": (30, markdown("|a|b|\n|-|-|\n", "|N|**c**|\n")),
}

"""The manual names only what exists, and its figures for limits are the code's."""

import argparse
import importlib
import re
import shlex

import pytest

from loaders.sampling import ORDER
from modules.api.errors import STATUS_BY_CODE
from modules.api.routes import create_api
from modules.cli.parsing import COMMANDS, add_common_flags, parser_for, settle_switches
from modules.paths import ROOT
from modules.services import Services
from tests.support.guide import write_examples
from tests.support.settings_reference import PAGE, settings_reference

PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
FENCE = re.compile(r"^```(\w*).*?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r'\[([^\]]*)\]\((?!http)([^)#\s]*)#?([^)\s]*)(?: "(\w+)")?\)')
COMMAND = re.compile(r"(?:loadstone|python server\.py)( .*|$)")
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "million": 10**6, "minutes": 60, "days": 86_400}


def prose(text):
    return FENCE.sub("", text)


def spans():
    """All that stands between backticks."""
    found = (span for text in PAGES.values() for span in re.findall(r"`([^`]+)`", prose(text)))
    return [" ".join(span.split()) for span in found]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(PAGES[page]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def links():
    for page, text in PAGES.items():
        for label, path, anchor, constant in LINK.findall(prose(text)):
            yield label, (page.parent / path).resolve() if path else page, anchor, constant


def section(name, title):
    return PAGES[ROOT / "docs" / name].partition(f"## {title}\n")[2].partition("\n## ")[0]


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    write_examples("reference/extending-models.md", data / "extensions")
    return Services(data, extensions=["row8_cache"])  # an example asks for its cache type


@pytest.fixture(scope="module")
def parsers(services):
    shared = argparse.ArgumentParser(add_help=False)
    add_common_flags(shared)
    return {name: parser_for(name, shared, services) for name in ["", *COMMANDS]}


def test_the_settings_reference_is_what_the_declarations_give():
    assert PAGES[PAGE] == settings_reference(), "Run `python tests/run.py --docs`."


def test_the_samplers_are_given_in_their_order():
    order = " ".join(section("reference/samplers.md", "Order").split())
    assert ", ".join(f"`{name}`" for name in ORDER) in order


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (label, target, anchor)
        for label, target, anchor, _ in links()
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    listed = {ROOT / path for _, path, _, _ in LINK.findall(PAGES[ROOT / "README.md"])}
    assert PAGES.keys() - listed == {ROOT / "README.md"}


def test_the_code_and_the_manual_name_only_files_that_exist():
    sources = [
        file for top in ("modules", "loaders", "extensions") for file in ROOT.glob(f"{top}/**/*.py")
    ]
    named = {
        name
        for file in sources
        for name in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))
    }
    named |= {span for span in spans() if re.fullmatch(r"(modules|loaders|tests)/[\w/.]+", span)}
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_a_figure_that_links_to_a_constant_equals_it():
    """Such a link is [64 MiB](path/to/file.py "CONSTANT")."""
    stated, actual = {}, {}
    for label, file, _, constant in links():
        if constant:
            number, _, unit = label.replace(",", "").partition(" ")
            module = ".".join(file.relative_to(ROOT).with_suffix("").parts)
            stated[module, constant, label] = float(number) * UNITS.get(unit, 1)
            actual[module, constant, label] = getattr(
                importlib.import_module(module), constant, None
            )
    assert stated
    assert stated == actual


def test_the_table_of_limits_has_no_figure_without_its_constant():
    rows = re.findall(r"^\|.*\|(.*)\|$", section("security.md", "Limits"), re.MULTILINE)
    assert rows
    assert [row for row in rows if re.search(r"\d", LINK.sub("", row))] == []


def test_every_example_is_a_valid_call(parsers):
    blocks = (
        block for text in PAGES.values() for kind, block in FENCE.findall(text) if kind == "sh"
    )
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    calls = [shlex.split(found[1], comments=True) for found in map(COMMAND.match, lines) if found]
    assert calls
    for words in calls:
        if "--help" not in words:
            parser = parsers[words.pop(0) if words and words[0] in COMMANDS else ""]
            arguments = parser.parse_args(settle_switches(parser, words))
            if "place_positionals" in arguments:
                arguments.place_positionals(arguments)


def test_every_flag_in_the_text_exists(parsers):
    """After a command's name, it must be one of that command's."""
    flags = {name: set(parser._option_string_actions) for name, parser in parsers.items()}
    unknown = []
    for span in spans():
        first = span.removeprefix("loadstone ").split()[0]
        if first in COMMANDS or first.startswith("--"):
            known = flags.get(first) or set().union(*flags.values())
            unknown += [(span, flag) for flag in re.findall(r"--[\w-]+", span) if flag not in known]
    assert unknown == []


def test_the_commands_in_the_text_are_those_that_exist():
    def named(text):
        return set(re.findall(r"`loadstone ([a-z]+)", text))

    assert named("".join(PAGES.values())) == COMMANDS.keys()
    assert named(PAGES[ROOT / "docs/reference/commands.md"]) == COMMANDS.keys()


def test_the_routes_in_the_text_are_those_that_exist(services):
    paths = create_api(services, lambda: True).openapi()["paths"]
    served = {
        f"{method.upper()} {re.sub('{.*}', '*', path)}" for path in paths for method in paths[path]
    }
    listed = {re.sub("NAME|ID", "*", span) for span in spans() if re.match("(GET|POST) /", span)}
    assert listed == served
    mentioned = re.findall(r"/(?:v1|manage)/[a-z_/]*[a-z]", "".join(PAGES.values()))
    assert [each for each in mentioned if not any(path.startswith(each) for path in paths)] == []


def test_every_error_code_stands_under_its_status():
    rows = re.findall(r"^\| (\d+) \|(.*)", section("reference/routes.md", "Errors"), re.MULTILINE)
    stated = {code: int(status) for status, codes in rows for code in re.findall(r"`(\w+)`", codes)}
    assert stated == dict.fromkeys(stated, 500) | STATUS_BY_CODE

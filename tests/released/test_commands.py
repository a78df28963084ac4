"""The commands, flags and choices that scripts may use."""

import argparse

from modules.cli.parsing import COMMANDS, add_common_flags, parser_for
from modules.services import Services
from tests.support.released import check_released

SHARED = ("loading", "sampling", "the sampler")  # sections that are the same in every command


def names(parser, owner):
    for section in parser._action_groups:
        is_shared = section.title.startswith(SHARED)
        if is_shared:
            yield f"{owner}: [{section.title}]"
        label = f"[{section.title}]" if is_shared else owner
        for place, action in enumerate(section._group_actions, 1):
            spellings = action.option_strings or [f"argument {place}"]
            yield from (f"{label}: {each}" for each in spellings)
            yield from (f"{label}: {spellings[0]} = {each}" for each in choices(action))


def choices(action):
    """A setting's flag has them in its help, and checks them itself."""
    listed = action.metavar.split("|") if "|" in (action.metavar or "") else ()
    return action.choices or [each for each in listed if each not in ("true", "false", "ID")]


def test_every_released_command_and_flag_is_there(tmp_path):
    services = Services(tmp_path, extensions=["dry_xtc"])
    add_common_flags(common := argparse.ArgumentParser(add_help=False))
    offered = set(names(common, "every command"))
    for name in ("", *COMMANDS):
        parser = parser_for(name, argparse.ArgumentParser(add_help=False), services)
        offered |= set(names(parser, f"loadstone {name}".strip()))
    offered |= {f"loader: {spec.id}" for spec in services.specs}
    check_released("commands", {line for line in offered if not line.endswith((" -h", "--help"))})

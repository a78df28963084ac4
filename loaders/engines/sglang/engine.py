"""Runs SGLang's own server in this process."""

import runpy
import sys

from loaders.engines.sglang.command import MODULE


def serve(arguments: list[str]) -> None:
    sys.argv[1:] = arguments
    runpy.run_module(MODULE, run_name="__main__", alter_sys=True)

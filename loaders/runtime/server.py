"""A server's process: it hands over to its engine's `serve`."""

import faulthandler
import json
import os
import subprocess
import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import cast

from loaders import lending


def main(variable: str) -> None:
    """`variable` holds its orders, which no child needs."""
    orders = json.loads(os.environ.pop(variable))
    faulthandler.enable()
    cast(TextIOWrapper, sys.stdout).reconfigure(line_buffering=True)
    if orders["first"]:
        subprocess.run(orders["first"], check=True)
    if home := orders["home"]:
        lending.borrow()
        from loaders.plugins import import_part  # it needs the pluggy that was just borrowed

        engine = import_part(Path(home), orders["module"])
    else:
        engine = import_module(orders["module"])
    engine.serve(orders["arguments"])

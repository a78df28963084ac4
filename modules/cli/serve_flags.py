"""The server's flags. They are apart from it, so that `--help` imports none of its work."""

import argparse

from loaders.settings import Setting
from modules.cli.access import add_access_flags
from modules.cli.flags import add_load_flags, add_lock_flag, add_setting_flags
from modules.home import Home

SERVING = {
    "queue_length": Setting(
        int, "The most API requests that may run and wait at once. 256 unless set.", 1, 10_000
    ),
    "idle_timeout": Setting(
        float, "Minutes after which an unused model is unloaded, until it is next wanted.", 0
    ),
    "keep_prompts": Setting(
        bool, "Keep the text of API and notebook replies in their receipts, to replay them."
    ),
}


def add_arguments(parser: argparse.ArgumentParser, home: Home) -> None:
    parser.add_argument(
        "--model", help="A path, a library name or a hub id. Unset, the one used last."
    )
    add_lock_flag(parser)
    parser.add_argument(
        "--port", "--listen-port", type=_port, default=7860, help="7860 unless set; 0 takes any."
    )
    parser.add_argument("--no-browser", action="store_true", help="Do not open the page.")
    parser.add_argument("--no-ui", "--nowebui", action="store_true", help="Serve the API alone.")
    add_setting_flags(parser, "serving", SERVING)
    add_access_flags(parser)
    add_load_flags(parser, home)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("it must be a number from 0 to 65535")
    return int(text)

"""Starts Loadstone. In a checkout it first builds its own environment from `requirements/`."""

import os
import sys
from pathlib import Path

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 15)  # that the app's pins have wheels for


def main() -> int:
    """The installed `loadstone` command, which runs in the environment that it was put in."""
    prepare()
    try:
        from modules.cli.main import main as run_command

        return run_command(sys.argv[1:])
    except KeyboardInterrupt:
        return 130


def prepare() -> None:
    if not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        versions = OLDEST_PYTHON + NEWEST_PYTHON + sys.version_info[:2]
        sys.exit(
            "Loadstone needs Python {}.{} to {}.{}, and this is {}.{}. ".format(*versions)
            + "Start it with one of those, such as `python3.13` or on Windows `py -3.13`."
        )
    if sys.platform == "linux" and sys.getfilesystemencoding() != "utf-8":  # a legacy locale
        # Or a name with an accent could not be a file's, and such files would seem to be gone.
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    sys.path.insert(0, str(Path(__file__).resolve().parent))


if __name__ == "__main__":
    prepare()
    try:
        from modules.environments.entrance import enter

        enter("app", __file__)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(main())

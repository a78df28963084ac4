"""Starts Loadstone. In a checkout it first builds its own environment from `requirements/`."""

import sys
from pathlib import Path


def main() -> int:
    """The installed `loadstone` command, which runs in the environment that it was put in."""
    _prepare()
    try:
        from modules.cli.main import main as run_command

        return run_command(sys.argv[1:])
    except KeyboardInterrupt:
        return 130


def _prepare() -> None:
    if sys.version_info < (3, 11):
        sys.exit("Loadstone needs Python 3.11 or later. This is " + sys.version.split()[0] + ".")
    sys.path.insert(0, str(Path(__file__).resolve().parent))


if __name__ == "__main__":
    _prepare()
    try:
        from modules.environments.entrance import enter

        enter("app", __file__)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(main())

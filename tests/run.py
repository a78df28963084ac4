"""Sets up what the tests need, and runs them. Other arguments go to pytest.

python tests/run.py             the tests that CI runs
python tests/run.py --long      also the real installs from nothing
python tests/run.py --lint      ruff, mypy and the import rules
python tests/run.py --bench X   the benchmark X: speed, memory, cache or library
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from loaders.errors import LoadstoneError  # noqa: E402
from loaders.registry import find_loaders  # noqa: E402
from modules.environments.bootstrap import enter, own_environment  # noqa: E402
from modules.environments.loaders import LoaderEnvironments  # noqa: E402
from modules.paths import cache_folder  # noqa: E402
from modules.progress import TerminalProgress  # noqa: E402

LINTERS = (
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    ["mypy"],
    ["lint-imports", "--no-logo"],
)


def borrow_product_environments():
    """The tests import the very packages that the app and the workers run on."""
    from modules.planning.probe import probe_hardware  # needs the development environment

    app = own_environment("app")
    loaders = LoaderEnvironments(find_loaders(), probe_hardware(), cache_folder())
    with TerminalProgress() as progress:
        app.install(progress)
        loaders.install_all(progress, progress.say)
    packages = Path(sysconfig.get_path("purelib"))
    inner = packages.relative_to(sys.prefix)
    folders = [environment.folder / inner for environment in (app, *loaders.by_loader.values())]
    (packages / "loadstone.pth").write_text("".join(f"{folder}\n" for folder in folders))


def main(arguments):
    enter("dev", __file__)
    borrow_product_environments()
    os.chdir(ROOT)
    if "--lint" in arguments:
        tools = Path(sys.executable).parent
        return max(subprocess.call([tools / name, *rest]) for name, *rest in LINTERS)
    if "--bench" in arguments:
        arguments.remove("--bench")
        name, *rest = arguments or ["speed"]
        return subprocess.call([sys.executable, "-m", f"tests.benchmarks.{name}", *rest])
    return subprocess.call([sys.executable, "-m", "pytest", *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except LoadstoneError as error:
        sys.exit(f"Error: {error}")

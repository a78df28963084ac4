"""Sets up what the tests need, and runs them. Other arguments go to pytest.

python tests/run.py             the tests that CI runs
python tests/run.py --long      also the real installs from nothing
python tests/run.py --gpu       only the tests that need a GPU; it also installs vLLM and SGLang
python tests/run.py --fuzz N    the parsers' property tests, on N new inputs each
python tests/run.py --lint      ruff, mypy and the import rules
python tests/run.py --docs      rewrites docs/reference/settings.md
python tests/run.py --bench X   the benchmark in tests/benchmarks/X.py
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import server  # noqa: E402

server.prepare()  # which refuses a Python that cannot read the rest

from loaders.errors import LoadstoneError  # noqa: E402
from loaders.registry import find_loaders  # noqa: E402
from modules.environments.bootstrap import own_recipe  # noqa: E402
from modules.environments.entrance import enter  # noqa: E402
from modules.environments.environment import Environment  # noqa: E402
from modules.environments.shelf import Shelf  # noqa: E402
from modules.paths import cache_folder  # noqa: E402
from modules.progress import TerminalProgress  # noqa: E402

LINTERS = (
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    # Most of its time goes to the libraries, so every checkout shares what it has learnt of them.
    ["mypy", "--cache-dir", Path(sys.prefix, "mypy-cache")],
    ["lint-imports", "--no-logo"],
)


def provide(shelf, report):
    """An environment from this checkout's pins, whichever the developer has chosen to use."""
    ready = next((each for each in shelf.builder.pinned if each.record), None)
    if not ready:
        shelf.offer_upgrade(report)
    return ready or shelf.offered or shelf.current


def set_up_product_environments(every_loader, servers):
    """The tests import the very packages that the app and the usual workers run on."""
    from modules.planning.probe import probe_hardware  # needs the development environment

    specs, hardware = [spec for spec in find_loaders() if spec.engine], probe_hardware()
    with TerminalProgress() as progress:
        borrowed = [own_recipe("app").install(progress)]
        for shelf in (Shelf(spec, hardware, cache_folder()) for spec in specs):
            if shelf.engine.installs_itself:
                borrowed.append(provide(shelf, progress))
            elif shelf.recipes and every_loader and (servers or not shelf.spec.server):
                try:
                    provide(shelf, progress)
                except LoadstoneError as error:
                    if os.environ.get("CI"):
                        raise
                    progress.say(f"THE TESTS OF {shelf.spec.id} WILL NOT RUN. {error}")
    torches = {environment.record.torch for environment in borrowed} - {""}
    borrowed += [Environment(cache_folder() / "environments" / name) for name in torches]
    links = Path(sysconfig.get_path("purelib"), "loadstone.pth")
    links.write_text("".join(f"{each.packages}\n" for each in borrowed), encoding="locale")


def main(arguments):
    enter("dev", __file__)
    runs_models = not {"--lint", "--docs"} & {*arguments}
    set_up_product_environments(every_loader=runs_models, servers="--gpu" in arguments)
    os.chdir(ROOT)
    if "--lint" in arguments:
        tools = Path(sys.executable).parent
        return max(subprocess.call([tools / name, *rest]) for name, *rest in LINTERS)
    if "--docs" in arguments:
        return subprocess.call([sys.executable, "-m", "tests.support.settings_reference"])
    if "--bench" in arguments:
        arguments.remove("--bench")
        name, *rest = arguments or ["speed"]
        return subprocess.call([sys.executable, "-m", f"tests.benchmarks.{name}", *rest])
    # A file's tests share their models, so each file stays in one process. Left in order, the quick
    # ones come last, and neither process waits long for the other.
    in_two = ["--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"]
    parallel = [] if arguments else in_two
    return subprocess.call([sys.executable, "-m", "pytest", *parallel, *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except LoadstoneError as error:
        sys.exit(f"Error: {error}")

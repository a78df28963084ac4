"""Rewrites the pins from pyproject.toml and the .in files. Needs uv; arguments are passed to it.

Existing pins are kept where they still fit. `--upgrade-package NAME` moves one.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
HEADER = "# Written by requirements/update.py. Exact pins for every platform, indirect ones too.\n"
# These differ between torch's builds for CPU, CUDA and ROCm, and each build pins its own.
GPU_RUNTIME = re.compile(r"(nvidia-(?!ml-py)|cuda-|triton)")


def resolve(sources: list[Path], output: Path, *options: str) -> list[str]:
    command = ["uv", "pip", "compile", "--quiet", "--universal", "--python-version=3.11"]
    command += ["--no-header", "--no-annotate", f"--output-file={output}", *options]
    subprocess.run([*command, *map(str, sources)], check=True)
    return output.read_text(encoding="utf-8").splitlines(keepends=True)


def main() -> None:
    sources = {"app": FOLDER.parent / "pyproject.toml"} | {p.stem: p for p in FOLDER.glob("*.in")}
    with tempfile.TemporaryDirectory() as scratch:
        # The tests import from every environment at once, so all agree on each version.
        together = Path(scratch, "together.txt")
        together.write_text("".join(path.read_text() for path in FOLDER.glob("*.txt")))
        resolve(list(sources.values()), together, *sys.argv[1:])
        for name, source in sources.items():
            pins = resolve([source], Path(scratch, f"{name}.txt"), f"--constraint={together}")
            kept = [pin for pin in pins if not GPU_RUNTIME.match(pin)]
            (FOLDER / f"{name}.txt").write_text(HEADER + "".join(kept), encoding="utf-8")


if __name__ == "__main__":
    main()

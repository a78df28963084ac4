"""Rewrites the pins from pyproject.toml and the .in files. Needs uv.

Name some, such as `hqq`, to rewrite only those; the four in TOGETHER count as one. Other
arguments are passed to uv.

Existing pins are kept where they still fit. `--upgrade-package=NAME` moves one; it
needs the equals sign.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
HEADER = "# Written by requirements/update.py. Exact pins for every platform, indirect ones too.\n"
# These differ between torch's builds for CPU, CUDA and ROCm, and each build pins its own.
GPU_RUNTIME = re.compile(r"(nvidia-(?!ml-py)|cuda-|triton(?!-windows))")
CUDA_ONLY = ("vllm", "sglang")  # each has one build, and keeps them
# The tests import from these at once, so they agree on each version.
TOGETHER = ("app", "dev", "llama.cpp", "transformers")


def resolve(sources: list[Path], output: Path, *options: str) -> list[str]:
    command = ["uv", "pip", "compile", "--quiet", "--universal", "--python-version=3.11"]
    command += ["--no-header", "--no-annotate", f"--output-file={output}", *options]
    subprocess.run([*command, *map(str, sources)], check=True)
    return output.read_text(encoding="utf-8").splitlines(keepends=True)


def main() -> None:
    sources = {"app": FOLDER.parent / "pyproject.toml"} | {p.stem: p for p in FOLDER.glob("*.in")}
    named = [name for name in sys.argv[1:] if name in sources]
    options = [argument for argument in sys.argv[1:] if argument not in named]
    with tempfile.TemporaryDirectory() as scratch:

        def moved(names: Sequence[str]) -> Path:
            """uv prefers the pins that it finds in its output file."""
            output = Path(scratch, f"{len(names)}-{names[0]}.txt")
            known = (FOLDER / f"{name}.txt" for name in names)
            output.write_bytes(b"".join(path.read_bytes() for path in known if path.exists()))
            resolve([sources[name] for name in names], output, *options)
            return output

        together = moved(TOGETHER) if not named or set(named) & set(TOGETHER) else None
        for name in sources:
            if together and name in TOGETHER:
                pins = resolve([sources[name]], Path(scratch, name), f"--constraint={together}")
            elif name in named or not named:
                pins = moved([name]).read_text(encoding="utf-8").splitlines(keepends=True)
            else:
                continue
            kept = [pin for pin in pins if name in CUDA_ONLY or not GPU_RUNTIME.match(pin)]
            (FOLDER / f"{name}.txt").write_text(HEADER + "".join(kept), "utf-8", newline="\n")


if __name__ == "__main__":
    main()

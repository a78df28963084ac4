"""Compiles a pinned package for this machine, once. The wheel outlives any one environment."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.registry import Compile
from modules.environments.pip import Runner

COMPILER_ADVICE = {
    "win32": 'Visual Studio Build Tools, with "Desktop development with C++"',
    "darwin": "the command line tools, with `xcode-select --install`",
    "linux": "g++, as with `sudo apt install build-essential` or `sudo dnf install gcc-c++`",
}


def check_can_compile(recipe: Compile, folder: Path) -> None:
    """Raises unless `folder` has the wheel, or there is a chance of building it."""
    if _built_wheel(folder):
        return
    if not _has_compiler():
        advice = COMPILER_ADVICE.get(sys.platform, "a C++17 compiler")
        message = f"There is no C++ compiler. Install {advice}, and start Loadstone again."
        raise LoadstoneError(message, "install_failed")
    for tool in recipe.tools:
        if not shutil.which(tool):
            raise LoadstoneError(f"Compiling for the GPU needs {tool}.", "install_failed")
    if (failure := folder / "failure.txt").is_file():
        message = (
            f"{failure.read_text(encoding='utf-8')} Installing the loader by name tries again."
        )
        raise LoadstoneError(message, "install_failed")


def forget_failure(folder: Path) -> None:
    if (folder / "failure.txt").exists():
        shutil.rmtree(folder)  # CMake would remember the compiler that failed


def compile_wheel(recipe: Compile, pin: str, folder: Path, runner: Runner) -> Path:
    """The source and objects stay in `folder` until the end, so an interrupted compile resumes."""
    if wheel := _built_wheel(folder):
        return wheel
    work = folder / "work"
    source = _unpacked_source(recipe, pin, work, runner)
    settings = [f"cmake.define.{definition}" for definition in recipe.definitions]
    settings += [f"cmake.define.CMAKE_PROJECT_INCLUDE={(work / 'overrides.cmake').as_posix()}"]
    settings += [f"build-dir={work / 'objects'}"]
    try:
        runner.pip(
            f"Compiling {recipe.package} for this machine, once",
            *("wheel", "--verbose", "--no-deps", "--no-build-isolation", "--no-cache-dir"),
            *(f"--config-settings={setting}" for setting in settings),
            *("--wheel-dir", work / "wheel", source),
        )
    except LoadstoneError as error:
        if error.code == "install_failed":  # or every start would spend minutes failing again
            (folder / "failure.txt").write_text(str(error), encoding="utf-8")
        raise
    (built,) = (work / "wheel").glob("*.whl")
    wheel = built.replace(folder / built.name)
    shutil.rmtree(work, ignore_errors=True)
    return wheel


def _built_wheel(folder: Path) -> Path | None:
    return next(folder.glob("*.whl"), None)


def _unpacked_source(recipe: Compile, pin: str, work: Path, runner: Runner) -> Path:
    source, download = work / "source", work / "download"
    if not source.is_dir():
        shutil.rmtree(work, ignore_errors=True)
        runner.pip(
            f"Fetching the source of {recipe.package}",
            *("download", "--no-deps", "--no-build-isolation", "--no-binary", recipe.package),
            *("--dest", download, pin),
        )
        with tarfile.open(next(download.glob("*.tar.gz"))) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            archive.extractall(download)
        (work / "overrides.cmake").write_text(recipe.overrides, encoding="utf-8")
        next(path for path in download.iterdir() if path.is_dir()).rename(source)
    return source


def _has_compiler() -> bool:
    if chosen := os.environ.get("CXX"):
        return bool(shutil.which(chosen) or shutil.which(chosen.split()[0]))
    if sys.platform == "darwin":  # c++ is always there, as a stub that offers to install itself
        return subprocess.run(["xcode-select", "-p"], capture_output=True).returncode == 0
    if sys.platform == "win32":  # CMake finds Visual Studio without help from PATH
        programs = Path(os.environ.get("PROGRAMFILES(X86)", ""))
        if (programs / "Microsoft Visual Studio/Installer/vswhere.exe").is_file():
            return True
    return any(map(shutil.which, ("c++", "g++", "clang++", "cl")))

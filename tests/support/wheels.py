"""Small packages made here, and a loader that pins them, for real installs that are quick."""

import base64
import hashlib
import subprocess
import zipfile
from dataclasses import replace

from loaders.registry import Build, EngineSpec, find_loaders

PLAIN = Build("plain", 10)


def write_wheel(folder, name, version, code="", sees=None):
    """With it installed, the packages in the folder `sees` can be imported too."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    } | ({f"{name}.pth": str(sees)} if sees else {})
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        record = f"{info}/RECORD,,\n"
        for path, text in files.items():
            wheel.writestr(path, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
            record += f"{path},sha256={digest.decode()},{len(text)}\n"
        wheel.writestr(f"{info}/RECORD", record)


def sample_spec(name="sample", builds=(PLAIN,), **engine):
    usual = {"packages": ("sample",), "smoke_test": "import sample", "gpu_test": "pass"}
    engine = EngineSpec("sample", builds=builds and (lambda _: list(builds)), **usual | engine)
    return replace(find_loaders()[0], id=name, engine=engine, aliases=())


def version_in(environment, package="sample"):
    command = environment.command(f"import {package}; print({package}.VERSION)")
    return subprocess.check_output(command, text=True).strip()

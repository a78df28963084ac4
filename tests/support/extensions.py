"""Extensions written in a test."""

from textwrap import dedent

from loaders.protocol import WorkerExtension
from tests.support.guide import write_files

_HEADS = {"app": "from modules.extensions.hooks import *", "worker": "from loaders.hooks import *"}


def write_extension(folder, manifest=None, **parts):
    """Each part's code starts on line 2 of its file."""
    files = {f"{k}.py": _HEADS.get(k, "") + dedent(code) for k, code in parts.items()}
    return write_files(folder, files | ({"extension.yaml": dedent(manifest)} if manifest else {}))


def worker_extension(folder, code, **settings):
    return WorkerExtension(folder.name, str(write_extension(folder, worker=code)), 0, settings)

"""Downloads a model into the library. Nothing gets its final name until its size and hash agree.

huggingface_hub's own download starts a file again after an interruption, so this one asks for
the remaining range itself.
"""

import hashlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, get_session
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.library.address import Address
from modules.library.hub import RemoteFile, explained, list_needed_files
from modules.locks import locked
from modules.paths import inside
from modules.progress import Report, format_size

ATTEMPTS = 4
STALL_SECONDS = 60


def download_model(
    address: Address, library: Path, report: Report, endpoint: str | None = None
) -> Path:
    """Returns the model's folder or GGUF file. Files that are already there are kept."""
    stage = f"Downloading {address.repo}"
    report(Progress(stage))
    folder = inside(library, address.folder_name)
    # Hidden from the library, and on the same disk so that the final move is a rename.
    staging = inside(library / ".partial", address.folder_name)
    files = list_needed_files(address, endpoint)
    waiting = Progress(f"Waiting for another download of {address.repo}")
    try:
        with locked(Path(f"{staging}.lock"), lambda: report(waiting)):
            needed = [file for file in files if not _is_whole(inside(folder, file.name), file)]
            # Named by hash, so the start of an older version is never continued with a newer.
            parts = {file: inside(staging, f"{file.name}.{file.digest[:16]}") for file in needed}
            _check_space(library, sum(file.size - _size(part) for file, part in parts.items()))
            meter = _Meter(stage, sum(file.size for file in needed), report)
            with explained(address, HfApi(endpoint=endpoint)):
                for file, part in parts.items():
                    _fetch(file, part, meter.update)
                    meter.finished += file.size
            # The library recognises a folder by its config.json, so that goes last.
            for file in sorted(parts, key=lambda file: file.name == "config.json"):
                inside(folder, file.name).parent.mkdir(parents=True, exist_ok=True)
                parts[file].replace(inside(folder, file.name))
    except OSError as error:
        message = f"{address.repo} could not be saved in {library}: {error.strerror or error}."
        raise LoadstoneError(f"{message} Mend that and it resumes.", "download_failed") from error
    return inside(folder, files[0].name) if files[0].name.lower().endswith(".gguf") else folder


class _Meter:
    def __init__(self, stage: str, total: int, report: Report) -> None:
        self._stage, self._total, self._report = stage, total, report
        self.finished = 0

    def update(self, current: int) -> None:
        done = self.finished + current
        detail = f"{format_size(done)} of {format_size(self._total)}"
        self._report(Progress(self._stage, done / max(self._total, 1), detail))


def _fetch(file: RemoteFile, part: Path, on_size: Callable[[int], None]) -> None:
    part.parent.mkdir(parents=True, exist_ok=True)
    part.touch()
    for attempt in range(1, ATTEMPTS + 1):
        try:
            if _size(part) < file.size:
                _append_rest(file, part, on_size)
        except httpx2.TransportError:
            if attempt == ATTEMPTS:
                raise
            time.sleep(0.2 * attempt**2)
        if _size(part) >= file.size:
            if _is_whole(part, file):
                return
            part.unlink()
            break
    message = f"{file.name} arrived incomplete or with the wrong hash. Download it again."
    raise LoadstoneError(message, "download_failed")


def _append_rest(file: RemoteFile, part: Path, on_size: Callable[[int], None]) -> None:
    headers = build_hf_headers() | {"Accept-Encoding": "identity"}
    if have := _size(part):
        headers["Range"] = f"bytes={have}-"
    with get_session().stream(
        "GET", file.url, headers=headers, follow_redirects=True, timeout=STALL_SECONDS
    ) as response:
        response.raise_for_status()
        # A server that ignores the range sends the whole file.
        with part.open("ab" if response.status_code == 206 else "wb") as output:
            for block in response.iter_bytes():
                output.write(block)
                on_size(min(output.tell(), file.size))
                if output.tell() > file.size:
                    break


def _is_whole(path: Path, file: RemoteFile) -> bool:
    if not path.is_file() or _size(path) != file.size:
        return False
    is_blob_id = len(file.digest) == 40
    start = hashlib.sha1(b"blob %d\0" % file.size) if is_blob_id else hashlib.sha256()
    with path.open("rb") as content:
        return hashlib.file_digest(content, lambda: start).hexdigest() == file.digest


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _check_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise LoadstoneError(
            f"The download needs {format_size(needed)} more, and {folder} has {format_size(free)} "
            "free. Make room, or choose another disk with --data-dir.",
            "download_failed",
        )

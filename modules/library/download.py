"""Downloads a model into the library. Nothing gets its final name until its size and hash agree.

huggingface_hub's own download starts a file again after an interruption, so this one asks for
the remaining range itself.
"""

import hashlib
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx2

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.library.address import Address
from modules.library.hub import Hub, RemoteFile
from modules.library.layouts import DESCRIPTIONS, WEIGHTS
from modules.library.offers import choose_files
from modules.library.own_models import SET_ASIDE, staging_folder
from modules.library.sources import Source, write_note
from modules.library.waiting import awaited, with_pulse
from modules.locks import locked
from modules.paths import inside
from modules.progress import Report, format_size

ATTEMPTS = 4
SPEED_WINDOW_SECONDS = 5


def download_model(
    address: Address, library: Path, report: Report, hub: Hub, only: Sequence[str] = ()
) -> Path:
    """Returns the model's folder or GGUF file. Files that are already there are kept.

    `only` names the files to take, in place of the usual choice.
    """
    stage = f"Downloading {address.repo}"
    report(Progress(stage))
    folder = inside(library, address.folder_name)
    staging = staging_folder(library, address)
    commit, offered = awaited(lambda: hub.snapshot(address), lambda: report(Progress(stage)))
    if absent := [name for name in only if name not in offered]:
        raise LoadstoneError(f"{address.library_path} has no {absent[0]}.", "model_not_found")
    files = [offered[name] for name in only or choose_files(list(offered), address)]
    waiting = Progress(f"Waiting for another download of {address.repo}")
    is_gguf = files[0].name.lower().endswith(".gguf")
    first = inside(folder, files[0].name)
    model = first if is_gguf else first.parent

    def is_whole(path: Path, file: RemoteFile) -> bool:
        return _is_whole(path, file, lambda: report(Progress(f"Checking {address.repo}")))

    try:
        with locked(Path(f"{staging}.lock"), lambda: report(waiting)):
            needed = [file for file in files if not is_whole(inside(folder, file.name), file)]
            # Named by hash, so the start of an older version is never continued with a newer.
            parts = {file: inside(staging, f"{file.name}.{file.digest[:16]}") for file in needed}
            _check_space(library, sum(file.size - _size(part) for file, part in parts.items()))
            meter, finished = Meter(stage, sum(file.size for file in needed), report), 0
            with hub.explained(address):
                for file, part in parts.items():
                    meter.start_file(finished)
                    _fetch(hub, file, part, meter.update)
                    if not is_whole(part, file):
                        _reject(file, part)
                    finished += file.size
            if not is_gguf:
                _set_aside_others(first.parent, files, needed)
            # The library takes a folder for whole once it has its config.json, so that goes last.
            config = Path(files[0].name).with_name("config.json")
            for file in sorted(parts, key=lambda file: Path(file.name) == config):
                inside(folder, file.name).parent.mkdir(parents=True, exist_ok=True)
                parts[file].replace(inside(folder, file.name))
            _note_source(model, folder, address.repo, commit, files)
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        message = f"{address.repo} could not be saved in {library}: {error.strerror or error}."
        raise LoadstoneError(f"{message} Mend that and it resumes.", "download_failed") from error
    return model


def _note_source(model: Path, top: Path, repo: str, commit: str, files: list[RemoteFile]) -> None:
    def sha256(file: RemoteFile) -> str:
        if len(file.digest) == 64:
            return file.digest
        return hashlib.sha256(inside(top, file.name).read_bytes()).hexdigest()  # a small one

    source = Source(repo, commit, "/".join(model.relative_to(top).parts))
    write_note(model, source, {inside(top, file.name): sha256(file) for file in files})


def _reject(file: RemoteFile, part: Path) -> None:
    if _size(part) >= file.size:  # what is only short can be continued
        part.unlink()
    message = f"{file.name} arrived incomplete or with the wrong hash. Download it again."
    raise LoadstoneError(message, "download_failed")


def _set_aside_others(folder: Path, files: list[RemoteFile], needed: list[RemoteFile]) -> None:
    """Keeps what the user may have edited, and weights that would be read instead of the new."""
    top = Path(files[0].name).parent
    wanted, changed = ({os.path.relpath(f.name, top) for f in each} for each in (files, needed))
    for path in list(folder.glob("*")):
        is_superseded = path.name.endswith((*WEIGHTS, ".index.json")) and path.name not in wanted
        if is_superseded or (path.name.endswith(DESCRIPTIONS) and path.name in changed):
            path.replace(f"{path}{SET_ASIDE}")


class Meter:
    """Bytes, speed and time left. The speed is that of the last few seconds."""

    def __init__(self, stage: str, total: int, report: Report) -> None:
        self._stage, self._total, self._report = stage, total, report
        self._recent: deque[tuple[float, int]] = deque()
        self._done = 0

    def start_file(self, before: int) -> None:
        """Bytes that were already on disk did not arrive just now."""
        self._done = before
        self._recent.clear()

    def update(self, current: int) -> None:
        done, now = self._done + current, time.monotonic()
        self._recent.append((now, done))
        while len(self._recent) > 2 and now - self._recent[1][0] > SPEED_WINDOW_SECONDS:
            self._recent.popleft()
        detail, (then, earlier) = (
            f"{format_size(done)} of {format_size(self._total)}",
            self._recent[0],
        )
        if now - then > 0.5 and done > earlier:
            speed = (done - earlier) / (now - then)
            left = timedelta(seconds=round((self._total - done) / speed))
            detail += f", {speed / 2**20:.1f} MiB/s, {left} left"
        self._report(Progress(self._stage, done / max(self._total, 1), detail))


def _fetch(hub: Hub, file: RemoteFile, part: Path, on_size: Callable[[int], None]) -> None:
    part.parent.mkdir(parents=True, exist_ok=True)
    part.touch()
    failures = 0
    while (before := _size(part)) < file.size and failures < ATTEMPTS:
        try:
            _append_rest(hub, file, part, on_size)
        except httpx2.TransportError:
            if failures == ATTEMPTS - 1 and _size(part) <= before:
                raise
        if _size(part) <= before:  # an attempt that got further is not held against the line
            failures += 1
            time.sleep(0.2 * failures**2)


def _append_rest(hub: Hub, file: RemoteFile, part: Path, on_size: Callable[[int], None]) -> None:
    is_whole_file = False  # as a server sends that ignores the range

    def arriving(have: int) -> Generator[bytes, None, None]:
        nonlocal is_whole_file
        with hub.stream(file, f"{have}-" if have else "") as response:
            is_whole_file = response.raise_for_status().status_code != 206
            yield from response.iter_bytes()

    with part.open("ab") as output, closing(with_pulse(arriving(_size(part)))) as blocks:
        for block in blocks:
            if block and is_whole_file:
                output.truncate(output.seek(0))
                is_whole_file = False
            output.write(block)
            on_size(min(output.tell(), file.size))
            if output.tell() > file.size:
                break


def _is_whole(path: Path, file: RemoteFile, meanwhile: Callable[[], None]) -> bool:
    if not path.is_file() or _size(path) != file.size:
        return False
    is_blob_id = len(file.digest) == 40
    digest = hashlib.sha1(b"blob %d\0" % file.size) if is_blob_id else hashlib.sha256()
    with path.open("rb") as content:
        while block := content.read(2**24):
            digest.update(block)
            if not is_blob_id:
                meanwhile()  # a large file takes a while, and may be cancelled
    return digest.hexdigest() == file.digest


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _check_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise LoadstoneError(
            f"The download needs {format_size(needed)} more, and {folder} has {format_size(free)} "
            "free. Make room, or choose another disk with --data-dir.",
            "download_failed",
        )

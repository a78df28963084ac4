"""Times `list` on 500 models, against an empty library. Half are folders, and half GGUF files."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.engines import repacked
from tests.support.product import SMALL, loadstone, real_model

COUNT = 500


def seconds_to_list(folder, expected):
    began = time.perf_counter()
    result = loadstone("list", "--model-dir", folder, data=folder / "data")
    assert result.stdout.count(" llama ") == expected, result
    return time.perf_counter() - began


def main():
    source = real_model(SMALL)
    with tempfile.TemporaryDirectory(dir=source.parent.parent.parent) as scratch:
        full, empty, gguf = (
            Path(scratch, "full"),
            Path(scratch, "empty"),
            repacked(source, Path(scratch)),
        )
        empty.mkdir()
        for number in range(COUNT // 2):
            (folder := full / f"folder{number}").mkdir(parents=True)
            for file in source.iterdir():
                os.link(file, folder / file.name)
            os.link(gguf, full / f"file{number}.gguf")
        pairs = [(seconds_to_list(full, COUNT), seconds_to_list(empty, 0)) for _ in range(5)]
    many, none = map(statistics.median, zip(*pairs, strict=True))
    print(f"{COUNT} models: {many:.2f} s. None: {none:.2f} s. Ratio: {many / none:.1f}.")


if __name__ == "__main__":
    main()

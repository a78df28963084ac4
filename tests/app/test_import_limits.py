"""Small files that grow, and large ones: each is refused by the name of its limit, under a cap."""

import json
import zipfile
import zlib

import pytest

from modules.characters import png
from tests.support.cards import as_file, charx, picture, v2, v3
from tests.support.damage import refusal_under_cap
from tests.support.moving import bring, chatgpt_chat, lines, node, zipped

IMPORT = """
    import json
    from pathlib import Path
    from modules.services import Services
    data, *paths = map(Path, sys.argv[1:])
    importer, said = Services(data).importer, {}
    for path in paths:
        outcome = importer.import_paths([path])
        said[path.stem] = " ".join([*(each.reason for each in outcome.skipped), *outcome.notes])
    raise LoadstoneError(json.dumps(said))
"""


def with_chunks(*chunks, size=(8, 12)):
    header = png.Chunk(b"IHDR", b"".join(each.to_bytes(4) for each in size) + b"\x08\x02\0\0\0")
    return png.SIGNATURE + b"".join(map(bytes, [header, *chunks])) + picture()[33:]


def claiming(size, name):
    """A zip whose index says that its one file unpacks to `size`."""
    data = zipped({name: "[]"})
    at = data.index(b"PK\1\2") + 24
    return data[:at] + size.to_bytes(4, "little") + data[at + 4 :]


def thinking(count):
    thought = {"content_type": "thoughts", "thoughts": [{"content": "x" * 100}]}
    nodes = {str(n + 1): node(str(n), "assistant", content=thought) for n in range(count)}
    return as_file(chatgpt_chat("a", **nodes))


CARD = png.Chunk(b"tEXt", b"chara\0" + as_file(v2()))
ALIASES = "".join(f"x{n + 1}: &x{n + 1} [*x{n}, *x{n}], " for n in range(40))
FILE = {"file": {"name": "a", "text": "x" * 2**20}}
ASSETS = v3(assets=[{"uri": "embeded://a"}] * 10_000)
# The file's suffix, a maker of its content or else its size, and the limit.
PAST_A_LIMIT = {
    "a huge card": (".png", 257 << 20, "256 MiB"),
    "a huge chat": (".jsonl", 2049 << 20, "2,048 MiB"),
    "a film": (".mp4", 17 << 20, "16 MiB"),
    "a zipped chat": (".zip", lambda: claiming(3 << 30, "conversations.json"), "2,048 MiB"),
    "a zipped card": (".charx", lambda: claiming(65 << 20, "card.json"), "64 MiB"),
    "many members": (
        ".charx",
        lambda: charx(dict.fromkeys(map(str, range(50_001)), b""), zipfile.ZIP_STORED),
        "50,000 files",
    ),
    "one asset many times": (
        ".charx",
        lambda: charx({"card.json": as_file(ASSETS), "a": bytes(2**20)}),
        "128 MiB",
    ),
    "compressed text": (
        ".png",
        lambda: with_chunks(png.Chunk(b"zTXt", b"chara\0\0" + zlib.compress(bytes(65 << 20), 1))),
        "64 MiB",
    ),
    "chunks": (".png", lambda: picture()[:33] + bytes(12 * 2_000_000), "100,000 chunks"),
    "pixels": (".png", lambda: with_chunks(CARD, size=(9000, 9000)), "80,000,000 pixels"),
    "aliases": (".yaml", f"{{x0: &x0 [a], {ALIASES}spec: *x40}}".encode, "500,000 values"),
    "nesting": (".json", f'{{"first_mes": {"[" * 99}{"]" * 99}}}'.encode, "64 levels"),
    "swipes that share a file": (
        ".jsonl",
        lines({"mes": "a", "swipes": ["a"] * 100_000, "extra": FILE}).encode,
        "268,435,456 characters",
    ),
    "thoughts that add up": (".json", lambda: thinking(3000), "268,435,456 characters"),
    "a line of spaces": (".txt", f"top_k=1\ntop_p=1\na={' ' * 10**6}x,y".encode, "line of 'a'"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    """They share one process, and so one cap."""
    folder, paths = tmp_path_factory.mktemp("limits"), []
    for case, (suffix, content, _) in PAST_A_LIMIT.items():
        paths.append(folder / f"{case}{suffix}")
        with paths[-1].open("wb") as file:
            file.write(content()) if callable(content) else file.truncate(content)
    return json.loads(refusal_under_cap(IMPORT, folder / "data", *paths, cpu_seconds=40))


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_under_a_cap(refusals, case):
    assert PAST_A_LIMIT[case][2] in refusals[case]


def test_a_card_that_could_not_be_read_again_is_not_kept(services):
    deep = json.loads("[" * 63 + "]" * 63)  # `data` and the card's own object come around it
    [skipped] = bring(services, {"first_mes": "Hi", "extensions": {"x": deep}}).skipped
    assert ("too deeply" in skipped.reason, services.gallery.problems()) == (True, [])


def test_a_huge_file_among_the_users_own_is_named_and_not_read(services):
    for name, size in (("presets/a.yaml", 5 << 20), ("characters/a.json", 257 << 20)):
        (path := services.data / name).parent.mkdir(parents=True)
        with path.open("wb") as file:
            file.truncate(size)
    assert "larger than 4 MiB" in services.presets.get("a").problem
    assert "larger than 256 MiB" in services.gallery.problems()[0]

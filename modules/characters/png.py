"""The text chunks of a PNG. Pillow misses those that come after the pixels, where cards are."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from modules.characters.values import bad_file

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_TEXT_BYTES = 64 * 2**20
MAX_CHUNKS = 100_000  # of pixels, one usually holds 8 KiB or more


@dataclass(frozen=True)
class Chunk:
    kind: bytes
    body: bytes

    @property
    def keyword(self) -> str | None:
        if self.kind not in (b"tEXt", b"zTXt", b"iTXt"):
            return None
        return self.body.partition(b"\0")[0].decode("latin-1")

    def text(self) -> bytes:
        rest = self.body.partition(b"\0")[2]
        if self.kind == b"zTXt":
            return _inflate(rest[1:])
        if self.kind == b"iTXt":
            text = rest[2:].split(b"\0", 2)[-1]  # after the language and the translated keyword
            return _inflate(text) if rest.startswith(b"\1") else text
        return rest

    def __bytes__(self) -> bytes:
        checked = self.kind + self.body
        return len(self.body).to_bytes(4) + checked + zlib.crc32(checked).to_bytes(4)


def chunks(png: bytes) -> Iterator[Chunk]:
    """The last one is short, if the file was cut off."""
    start = len(SIGNATURE)
    for _ in range(MAX_CHUNKS + 1):
        if start + 8 > len(png):
            return
        end = start + 8 + int.from_bytes(png[start : start + 4])
        yield Chunk(png[start + 4 : start + 8], png[start + 8 : end])
        start = end + 4
    raise bad_file(f"The picture is in more than {MAX_CHUNKS:,} chunks. Save it again.")


def without_texts(png: bytes, is_unwanted: Callable[[str], bool]) -> bytes:
    kept = [SIGNATURE]
    for chunk in chunks(png):
        if chunk.kind == b"IEND":
            break
        if chunk.keyword is None or not is_unwanted(chunk.keyword):
            kept.append(bytes(chunk))
    return b"".join([*kept, _END])


def with_texts(png: bytes, texts: dict[str, bytes]) -> bytes:
    """In place of any that have these keywords."""
    added = [Chunk(b"tEXt", keyword.encode() + b"\0" + text) for keyword, text in texts.items()]
    rest = without_texts(png, lambda keyword: keyword.lower() in texts).removesuffix(_END)
    return b"".join([rest, *map(bytes, added), _END])


def _inflate(data: bytes) -> bytes:
    try:
        text = zlib.decompressobj().decompress(data, MAX_TEXT_BYTES + 1)
    except zlib.error as error:
        raise bad_file("Its compressed text cannot be unpacked.") from error
    if len(text) > MAX_TEXT_BYTES:
        raise bad_file(f"It unpacks to more than {MAX_TEXT_BYTES >> 20} MiB.")
    return text


_END = bytes(Chunk(b"IEND", b""))

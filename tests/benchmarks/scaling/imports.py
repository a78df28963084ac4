"""Cards, lore, presets, chats and attachments."""

import itertools

from modules.characters.formats import read_card
from modules.chat.attachments import read_attachment
from modules.chat.documents.pdf import read_pdf
from modules.chat.documents.word import read_docx
from modules.services import Services
from tests.support.cards import as_file, charx, png_card, v2, v3
from tests.support.casts import book, chat, entry, request_for
from tests.support.documents import docx_of, pdf_of
from tests.support.moving import chatgpt_chat, lines, node, tgw_chat

WORDS = "The ferry crosses at dawn, and {{char}} knows it. " * 4


def lore(size):
    return book(*(entry(WORDS, [f"key{n}", f"/k{n}y/"]) for n in range(size)))


def reading(read, make):
    def prepare(size, _):
        data = make(size)
        return lambda: read(data)

    return prepare


def importing(make):
    """Into an empty data folder each time."""

    def prepare(size, folder):
        files, numbers = make(size), itertools.count()

        def read():
            importer = Services(folder / str(next(numbers))).importer
            assert importer.import_files(files.items()).skipped == []

        return read

    return prepare


def replying(make):
    def prepare(size, folder):
        extensions, (messages, options) = Services(folder).extensions, make(size)
        return lambda: request_for(extensions, chat(*messages), **options)

    return prepare


def card(data):
    return read_card(data, "a")


def with_assets(size):
    listed = [{"uri": f"embeded://{n}"} for n in range(size)]
    files = {str(n): bytes(20_000) for n in range(size)}
    return charx(files | {"card.json": as_file(v3(assets=listed))})


def many(suffix, make):
    return importing(lambda size: {f"n{n}x{suffix}": as_file(make(n)) for n in range(size)})


def one(name, make):
    return importing(lambda size: {name: make(size)})


def chatgpt(size):
    nodes = {str(n + 1): node(str(n), ("user", "assistant")[n % 2], WORDS) for n in range(10)}
    return as_file([chatgpt_chat(str(n), **nodes) for n in range(size)])


CASES = {
    "Lore entries in a PNG card": (
        200,
        reading(card, lambda n: png_card(chara=v2(character_book=lore(n)))),
    ),
    "Lines of a YAML card": (
        500,
        reading(card, lambda n: ("greeting: Hi\ntags:\n" + f"- {WORDS}\n" * n).encode()),
    ),
    "Assets in a CHARX card": (50, reading(card, with_assets)),
    "Cards imported together": (100, many(".json", lambda n: v2(f"N{n}x", description=WORDS))),
    "Presets imported together": (30, many(".json", lambda n: {"top_k": n})),
    "Chats imported together": (100, many(".json", lambda n: tgw_chat([WORDS, str(n)]))),
    "Messages of an imported chat": (
        500,
        one("a.jsonl", lambda n: lines(*[{"mes": WORDS}] * n).encode()),
    ),
    "Conversations in ChatGPT's export": (100, one("a.json", chatgpt)),
    "Lore entries in a reply": (200, replying(lambda n: (["key7"], {"books": [lore(n)]}))),
    "Macros in a card": (200, replying(lambda n: (["Hi"], {"card": {"description": WORDS * n}}))),
    "Lines of attached text": (
        500,
        reading(
            lambda data: read_attachment("a", data, None, None), lambda n: f"{WORDS}\n".encode() * n
        ),
    ),
    "Pages of a PDF": (
        30,
        reading(lambda data: read_pdf(data, 10**7), lambda n: pdf_of(*[WORDS] * n)),
    ),
    "Paragraphs of a DOCX": (
        300,
        reading(lambda data: read_docx(data, 10**7), lambda n: docx_of(*[WORDS] * n)),
    ),
}

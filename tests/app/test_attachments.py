import io
import re
import zipfile

import docx
import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image

from loaders.errors import LoadstoneError
from modules.chat.attachments import MAX_BYTES, read_attachment
from modules.chat.documents import reader
from tests.support.documents import pdf_of, saved, undecodable_page, zip_of

WRAPPER = 3  # the words of <file name="a"> and </file>
PICTURE = saved(lambda file: Image.new("RGB", (8, 8)).save(file, "PNG"))
OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)
XML = nsdecls("w", "m") + ' xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'


def count_words(texts):
    return [len(text.split()) for text in texts]


def text_of(data):
    return read_attachment("a", data, count_words, None).text


def refusal(data, room=None, count=count_words):
    with pytest.raises(LoadstoneError) as caught:
        read_attachment("a.txt", data, count, room)
    assert caught.value.code == "invalid_request"
    assert str(caught.value).startswith("a.txt ")
    return str(caught.value)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_reads_the_same_however_it_was_saved(encoding, ending):
    text = "    Größe: “5 €”\n\tação"
    assert text_of((text + "\n").replace("\n", ending).encode(encoding)) == text


@pytest.mark.parametrize(
    ("text", "encodings"),
    [
        ("これは日本語のテキストです。明日は雨が降るでしょう。", "cp932 euc_jp"),
        ("这是一个中文的文件，我们明天在学校见。", "gbk"),
        ("這是一個中文的文件，我們明天在學校見。", "big5"),
        ("이것은 한국어로 쓴 문서입니다. 내일은 비가 옵니다.", "cp949"),
        ("Это простой текст на русском языке.", "cp1251 koi8_r"),
        ("Αυτό είναι ένα απλό κείμενο στα ελληνικά.", "cp1253"),
        ("זהו מסמך פשוט והוא כתוב בעברית", "cp1255"),
        ("هذا نص بسيط مكتوب باللغة العربية اليوم", "cp1256"),
    ],
)
def test_another_scripts_legacy_encoding_is_refused_and_not_garbled(text, encodings):
    for encoding in encodings.split():
        assert "Save it as UTF-8" in refusal(f"x = 1\r\n# {text}".encode(encoding))
    assert text_of(text.encode()) == text_of(text.encode("utf-16")) == text


def test_damaged_utf8_is_refused_and_not_garbled():
    assert "Save it as UTF-8" in refusal("déjà vu, olé".encode()[:-1])


@pytest.mark.parametrize("text", ['MARK = "%PDF-1.7"', "BMW makes cars", "\x1b[31mred\x1b[0m"])
def test_text_is_not_taken_for_another_kind(text):
    assert read_attachment("a.pdf", text.encode(), None, None).text == text


def test_the_cost_includes_the_wrapper_and_may_fill_the_room():
    attachment = read_attachment("a", b"one two", count_words, 2 + WRAPPER)
    assert (attachment.tokens, attachment.is_estimate) == (2 + WRAPPER, False)
    assert "takes 5 tokens, and there is room for 4." in refusal(b"one two", 4)
    assert "room for 0." in refusal(b"one two", -7)


def test_with_no_model_the_cost_is_an_estimate(small_model):
    from tokenizers import Tokenizer

    from modules.paths import ROOT

    tokenizer = Tokenizer.from_file(str(small_model / "tokenizer.json"))
    for name in ("LICENSE", "server.py"):
        attachment = read_attachment(name, (ROOT / name).read_bytes(), None, None)
        assert attachment.is_estimate
        assert attachment.tokens == pytest.approx(len(tokenizer.encode(attachment.text)), rel=0.3)
    assert "takes about" in refusal(b"word " * 100, 10, count=None)


def test_a_huge_file_is_judged_by_its_start():
    counted = []
    problem = refusal(b"word " * 2_000_000, 2000, lambda t: counted.extend(t) or count_words(t))
    assert "takes about 2,010,000 tokens, and there is room for 2,000." in problem
    assert sum(map(len, counted)) < 20_000


def test_a_file_of_long_tokens_is_read_whole():
    text = " ".join(["w" * 50] * 900)
    assert read_attachment("a", text.encode(), count_words, 1000).text == text


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("C:\\notes\\..\\a.txt", "a.txt"),
        ('x">\n<b>.md', "x') (b).md"),
        ("photo\u202etxt.exe\0\ud800", "phototxt.exe"),
        ("../", "file"),
        ("報告 2.pdf", "報告 2.pdf"),
        ("n" * 500 + ".py", "n" * 79 + "…" + "n" * 17 + ".py"),
    ],
    ids=range(6),
)
def test_a_name_is_made_safe(name, shown):
    assert read_attachment(name, b"x", None, None).name == shown


REFUSED = {
    "has no text": b"",
    "has no text in it": "\ufeff \r\n".encode("utf-16-le"),
    "is a picture": PICTURE,
    "not a text file": bytes(range(256)) * 4,
    "Save it as UTF-8": "ภาษาไทยเป็นภาษาที่มีระดับเสียง".encode("cp874"),
    "old .doc": OLD_OFFICE + "WordDocument".encode("utf-16-le"),
    "password": OLD_OFFICE + "EncryptedPackage".encode("utf-16-le"),
    "as CSV": zip_of({"xl/workbook.xml": "<a/>"}),
    "an archive": zip_of({"a.txt": "a"}),
    "RTF": b"{\\rtf1 hello}",
    "not a whole DOCX": zip_of({"word/document.xml": "<a/>"})[:-30],
    "not a whole PDF": pdf_of("One")[:200],
    "may be a scan": saved(lambda file: Image.new("RGB", (8, 8)).save(file, "PDF")),
    "locked with a password": pdf_of("One", password="secret"),
}


@pytest.mark.parametrize("problem", REFUSED)
def test_a_file_with_no_text_to_give_says_why(problem):
    assert problem in refusal(REFUSED[problem])


def test_the_limits_on_size():
    assert "larger than 25 MB" in refusal(bytes(MAX_BYTES + 1))
    assert "more than 4,000,000 characters" in refusal(b"a" * 4_000_001)
    assert "2,001 pages" in refusal(pdf_of(*[b""] * 2001))
    assert "unpacks to more than 200 MB" in refusal(zip_of({"word/document.xml": bytes(201 << 20)}))


def test_a_pdf_gives_its_pages_in_order_and_names_the_gaps():
    assert text_of(pdf_of("One", b"", undecodable_page(), "Four")) == (
        "[Page 1]\nOne\n\n[Page 2 has no text]\n\n[Page 3 could not be read]\n\n[Page 4]\nFour"
    )


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-256"])
def test_a_pdf_that_opens_without_a_password_is_read(algorithm):
    assert text_of(pdf_of("One", password="", algorithm=algorithm)) == "One"


def test_a_pdf_with_junk_before_it_and_a_wrong_index_is_read():
    assert text_of(b"junk\n" + re.sub(rb"startxref\s\d+", b"startxref\n9", pdf_of("One"))) == "One"


def test_a_long_pdf_is_read_only_until_it_is_known_not_to_fit():
    pages = ["word " * 1000] * 2 + ["unread"] * 98
    assert "takes about 101,000 tokens" in refusal(pdf_of(*pages), 1000)


def test_a_reader_is_stopped_when_it_takes_too_long(monkeypatch):
    monkeypatch.setattr(reader, "MAX_SECONDS", 1)
    assert "could not be read in 1 " in refusal(pdf_of(*[b"BT (a) Tj ET " * 100_000] * 20))


def test_a_reader_is_stopped_when_it_takes_too_much_memory(monkeypatch):
    monkeypatch.setattr(reader, "MAX_MEMORY", 150 << 20)
    with zipfile.ZipFile(io.BytesIO(saved(docx.Document().save))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["word/document.xml"] = f"<w:document {XML}>{'<w:p/>' * 3_000_000}</w:document>"
    assert "more than 150 MB of memory" in refusal(zip_of(parts))


def test_a_docx_keeps_its_order_and_shape():
    document = docx.Document()
    document.add_heading("Plan", 2)
    document.add_paragraph("Buy\tthese:\nnow")
    document.add_paragraph("Eggs", "List Bullet")
    table = document.add_table(3, 2)
    for cell, text in zip(table._cells, ["Item", "Cost", "a|b", "1\n2"], strict=False):
        cell.text = text
    table.cell(2, 0).merge(table.cell(2, 1)).text = "Both"
    document.add_paragraph("Boil", "List Number")
    document.add_paragraph("Eat", "List Number")
    assert text_of(saved(document.save)).split("\n\n") == [
        "## Plan",
        "Buy\tthese:\nnow",
        "- Eggs",
        "| Item | Cost |\n| --- | --- |\n| a\\|b | 1 2 |\n| Both |  |",
        "1. Boil",
        "2. Eat",
    ]


def test_a_docx_gives_changes_boxes_equations_and_footnotes():
    def run(text):
        return f"<w:r><w:t>{text}</w:t></w:r>"

    box = f"<w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent>"
    body = f"""<w:sdt {XML}><w:sdtContent><w:p>
        <w:del><w:r><w:delText>Old</w:delText></w:r></w:del><w:ins>{run("New")}</w:ins>
        <w:r><w:footnoteReference w:id="2"/></w:r>
        <mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>
        </mc:AlternateContent>
        <m:oMath><m:sSup><m:e>{run("x")}</m:e><m:sup>{run(2)}</m:sup></m:sSup></m:oMath>
    </w:p></w:sdtContent></w:sdt>"""
    note = f'<w:footnote w:id="2"><w:p>{run("A note")}</w:p></w:footnote>'
    notes = f"<w:footnotes {XML}>{note}</w:footnotes>".encode()
    document = docx.Document()
    document.element.body.insert(0, parse_xml(body))
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, notes)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    assert text_of(saved(document.save)) == "New[^2]\nBoxed\nx^(2)\n\n[^2]: A note"


def test_a_docx_of_pictures_says_so():
    document = docx.Document()
    document.add_picture(io.BytesIO(PICTURE))
    assert "has pictures but no text" in refusal(saved(document.save))

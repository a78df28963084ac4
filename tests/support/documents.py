"""Makes PDF and DOCX files."""

import io
import zipfile

import docx
import pypdf
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def _names(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def pdf_of(*pages, password=None, algorithm="AES-256"):
    """A page is its text, its drawing commands as bytes, or a stream."""
    writer = pypdf.PdfWriter()
    font = _names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for content in pages:
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = _names(Font=_names(F=font))
        if isinstance(content, str):
            content = f"BT /F 12 Tf 50 700 Td ({content}) Tj ET".encode()
        if isinstance(content, bytes):
            stream = StreamObject()
            stream.set_data(content)
            content = stream.flate_encode()
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm=algorithm)
    return saved(writer.write)


def docx_of(*paragraphs):
    document = docx.Document()
    for each in paragraphs:
        document.add_paragraph(each)
    return saved(document.save)


def undecodable_page():
    stream = StreamObject()
    stream[NameObject("/Filter")] = NameObject("/Unheard")
    stream.set_data(b"x")
    return stream


def zip_of(parts):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, data in parts.items():
                archive.writestr(name, data)

    return saved(write)


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()

"""A PDF's text, page by page."""

import io
import re
import unicodedata

import pypdf

from modules.chat.documents.extract import Extract, Unreadable

MAX_PAGES = 2_000

_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def read_pdf(data: bytes, enough: int) -> Extract:
    pypdf.overwrite_configuration(jbig2dec_binary=None)  # it would be handed a file on disk
    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable("is locked with a password. Save a copy without one, and attach that.")
    if (count := len(reader.pages)) > MAX_PAGES:
        raise Unreadable(f"has {count:,} pages, and the limit is {MAX_PAGES:,}. Attach fewer.")
    texts: list[str | None] = []
    for page in reader.pages:
        texts.append(_text_of(page))
        if (enough := enough - len(texts[-1] or "")) < 0:
            break
    if not any(texts):
        if None in texts:
            raise ValueError("no page can be read")
        raise Unreadable(
            "has no text in it, so it may be a scan. "
            "Run it through a text recognition (OCR) tool, and attach the result."
        )
    pages = (_headed(number, text) for number, text in enumerate(texts, 1))
    return Extract("\n\n".join(pages) if count > 1 else str(texts[0]), len(texts) / count)


def _text_of(page: pypdf.PageObject) -> str | None:
    try:
        text = page.extract_text()
    except Exception:  # one damaged page need not cost the others
        return None
    return re.sub(r"[ \t]+", " ", text.translate(_LIGATURES)).replace(" \n", "\n").strip()


def _headed(number: int, text: str | None) -> str:
    if text:
        return f"[Page {number}]\n{text}"
    return f"[Page {number} {'could not be read' if text is None else 'has no text'}]"

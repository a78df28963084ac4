"""Card files, made as other apps make them and without our own writers."""

import base64
import io
import json
import zipfile

from PIL import Image, PngImagePlugin

from modules.characters.formats import read_card
from modules.characters.gallery import Gallery
from modules.paths import ROOT

SHARED = ROOT.parent / "shared/data"
WORLD = {
    "entries": {
        "10": {"uid": 10, "key": ["ford"], "content": "The ford is deep.", "disable": True},
        "2": {"uid": 2, "key": ["mill"], "content": "The mill is shut.", "order": 7, "position": 0},
    }
}


def gallery_in(folder, offered=()):
    return Gallery(folder, read_card, lambda: offered)


def as_file(document):
    return json.dumps(document).encode()


def v2(name="Ivo", **data):
    return {"spec": "chara_card_v2", "spec_version": "2.0", "data": {"name": name, **data}}


def v3(name="Ivo", **data):
    return v2(name, **data) | {"spec": "chara_card_v3", "spec_version": "3.0"}


def picture(colour="red", kind="PNG", **options):
    Image.new("RGB", (8, 12), colour).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def colour_of(data):
    return Image.open(io.BytesIO(data)).convert("RGB").getpixel((0, 0))


def png_card(kind="tEXt", **texts):
    """Pillow writes the chunks. A text that is not a string is a card, and goes as base64."""
    info = PngImagePlugin.PngInfo()
    for keyword, text in texts.items():
        add = info.add_itxt if kind.startswith("iTXt") else info.add_text
        text = text if isinstance(text, str) else base64.b64encode(as_file(text)).decode()
        add(keyword, text, zip=kind in ("zTXt", "iTXt, compressed"))
    return picture(pnginfo=info)


def cards_in_png(data):
    texts = Image.open(io.BytesIO(data)).text
    wanted = [key for key in texts if key.lower() in ("chara", "ccv3")]
    return {key: json.loads(base64.b64decode(texts[key])) for key in wanted}


def charx(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()

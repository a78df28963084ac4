"""Portraits. Pillow is slow to import, so each function that needs it does that itself."""

import base64
import io
import re
from typing import TYPE_CHECKING, Any

from modules.characters import png
from modules.characters.values import bad_file

if TYPE_CHECKING:
    from PIL.Image import Image

CARD_KEYWORDS = ("ccv3", "chara")  # best first
MAX_PIXELS = 80_000_000  # above a phone's 64 million, and below where Pillow warns
MAX_CONVERTED_SIDE = 1536  # a photograph makes a very large PNG

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "AVIF")
_SIGNATURES = re.compile(rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP|GIF8[79]a|....ftypavi[fs]", re.DOTALL)


def is_picture(data: bytes) -> bool:
    return bool(_SIGNATURES.match(data))


def portrait(data: bytes) -> bytes:
    """A sound PNG that holds no card. One that was a PNG already is not encoded again."""
    image = _decode(data)
    if data.startswith(png.SIGNATURE):
        return png.without_texts(data, lambda keyword: keyword.lower() in CARD_KEYWORDS)
    image.thumbnail((MAX_CONVERTED_SIDE, MAX_CONVERTED_SIDE))
    return _encode(image, "PNG")


def thumbnail(data: bytes, side: int) -> str:
    """A square, as a data: URL. Faces are nearer the top than the middle."""
    from PIL import ImageOps

    square = ImageOps.fit(_decode(data), (side, side), centering=(0.5, 0.2))
    return data_url("image/webp", _encode(square, "WEBP", quality=80, method=2))


def placeholder() -> bytes:
    from PIL import Image

    return _encode(Image.new("RGB", (400, 600), "#0f766e"), "PNG")


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _decode(data: bytes) -> "Image":
    from PIL import Image, ImageOps

    if data.startswith(png.SIGNATURE):
        data = png.without_texts(data, lambda _: True)  # Pillow refuses long ones
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (MAX_CONVERTED_SIDE,) * 2)  # a JPEG can be decoded smaller
        ImageOps.exif_transpose(image, in_place=True)
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    except Image.DecompressionBombError as error:
        raise bad_file(f"The picture has more than {MAX_PIXELS:,} pixels.") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise bad_file("The picture is damaged, or not PNG, JPEG, WebP, GIF or AVIF.") from error


def _encode(image: "Image", kind: str, **options: Any) -> bytes:
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()

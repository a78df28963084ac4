"""A chat's title, from its first message. Asking the model would cost the chat its cache."""

import re

LENGTH = 60
_OPENING = re.compile(r"^(hi|hello|hey|please)\b[ ,.!]+(?=\S+ \S)", re.IGNORECASE)
_MARKUP = re.compile(r"```.*?(```|\Z)|^[#>]+ |\*\*|`", re.DOTALL | re.MULTILINE)


def title_for(text: str, character: str = "") -> str:
    start = text[: 40 * LENGTH]
    lines = _MARKUP.sub("", start).strip().splitlines() or [start]
    title = _OPENING.sub("", " ".join(lines[0].split()))
    title = f"{character}: {title}" if character else title
    if len(title) <= LENGTH:
        return title
    # Whole sentences if they say enough, or else whole words.
    whole = re.match(r".{20,}?([.?!](?= )|[。？！])", title[: LENGTH + 1])
    words = re.match(r".{30,}(?= )", title[:LENGTH])
    return whole[0] if whole else (words[0] if words else title[: LENGTH - 1]).rstrip(",;:") + "…"

"""Tells a reply that a broken model wrote, whose speed means nothing."""

LONGEST_LOOP = 48  # characters
FEWEST_REPEATS = 4
FEWEST_CHARACTERS = 8


def fault_of(text: str) -> str | None:
    """Such as "empty". A loop counts if it runs to the end and is at least half of the text."""
    if not (text := text.strip()):
        return "empty"
    if len(text) >= FEWEST_REPEATS and len(set(text)) == 1:
        return "one repeated character"
    for period in range(1, LONGEST_LOOP + 1):
        length = max(FEWEST_REPEATS * period, FEWEST_CHARACTERS, len(text) // 2)
        if length <= len(text) and text[-length + period :] == text[-length:-period]:
            return "one repeated character" if period == 1 else "a short loop"
    return None

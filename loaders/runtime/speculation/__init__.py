"""Guesses the next tokens of a reply, so that one forward can check several."""

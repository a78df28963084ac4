"""Picks the next token, in the same way on every loader."""

"""Rewrites model folders as GGUF, without torch."""

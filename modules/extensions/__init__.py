"""Finds extensions, keeps their settings, and calls their hooks in the app."""

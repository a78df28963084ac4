"""The routes under /manage, for all that the page can do with models."""

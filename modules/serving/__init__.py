"""Loads models into worker processes and talks to them."""

"""The one SQLite file in the data folder."""

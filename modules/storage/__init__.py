"""The SQLite files in the data folder: their schema, automatic backups and recovery."""

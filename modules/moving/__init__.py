"""Moving in and out: other apps' files and folders, and backups."""

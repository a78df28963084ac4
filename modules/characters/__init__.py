"""Character cards, personas and lorebooks: their files, and where they are kept."""

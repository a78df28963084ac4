"""The open chat. The page holds only its place in it; the messages come from the store."""

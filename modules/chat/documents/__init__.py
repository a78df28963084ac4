"""Gets the text out of attached files."""

"""Jobs that answer a file of rows, each row exactly once."""

"""vLLM, a server for many users at once."""

"""A model behind any OpenAI-compatible address."""

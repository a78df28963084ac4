"""The backend for a model behind an OpenAI-compatible address."""

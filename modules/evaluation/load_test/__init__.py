"""Measures an OpenAI server under load, with the figures that vLLM's benchmark gives."""

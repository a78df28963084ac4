"""Any causal model through Hugging Face Transformers."""

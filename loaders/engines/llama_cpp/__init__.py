"""GGUF models through llama-cpp-python."""

"""ExLlama v1, for 4-bit GPTQ Llama models."""

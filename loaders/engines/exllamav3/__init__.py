"""ExLlamaV3, for EXL3 and 16-bit models."""

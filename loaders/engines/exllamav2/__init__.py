"""ExLlamaV2, for EXL2, 4-bit GPTQ and 16-bit models."""

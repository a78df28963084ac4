"""AutoGPTQ 0.7.1, for GPTQ models of its time."""

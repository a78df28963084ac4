"""The real ExLlama libraries without a GPU: their source, and stand-ins for their kernels."""

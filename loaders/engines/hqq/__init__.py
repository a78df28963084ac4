"""The HQQ library, for its own checkpoints."""

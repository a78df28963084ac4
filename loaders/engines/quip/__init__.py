"""QuIP#, for its own Llama checkpoints."""

"""What this machine has, and which loader suits a model on it."""

"""Sampler presets: ours, the user's, the model's own, and other apps'."""

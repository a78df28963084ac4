"""Saved chats, the replies being written into them, and sampler presets."""

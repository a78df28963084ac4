"""The parts of `render_markdown`."""

"""Engines that are servers of their own: launched on loopback, watched and stopped."""

"""Turns one quantised matrix of a checkpoint into something that computes. A file per format."""

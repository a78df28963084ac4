"""How far two models, loaders or settings disagree. docs/compare.md states the method."""

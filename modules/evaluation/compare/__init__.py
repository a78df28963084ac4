"""How far two models, loaders or settings disagree. docs/reference/measuring.md has the method."""

"""Virtual environments built from pins. Standard library only: this runs before any install."""

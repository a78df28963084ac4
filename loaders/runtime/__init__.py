"""The one generation loop, written once above every engine."""

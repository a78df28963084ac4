"""The loader table: what each plan of a model costs on this machine."""

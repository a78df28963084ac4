"""Tool calls: into the prompt in the template's own syntax, and out of the reply again."""

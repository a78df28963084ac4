"""Runs chat templates and compiles grammars, which come from strangers, in a process of their own.

Within one call, Jinja or llguidance can use up the time, the memory or the stack. Only a process
can be held to limits, and be lost without the model.
"""

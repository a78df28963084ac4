"""Runs chat templates, which are programs that come with downloaded models.

Jinja keeps one from reaching Python, but not from spending time or memory: a filter, a method or
a comparison can do either within one call. So they run in a process that can be ended.
"""

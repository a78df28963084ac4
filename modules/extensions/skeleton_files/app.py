"""Runs in the app. modules/extensions/hooks.py lists the hooks."""

from modules.extensions.hooks import Contribution, Settings, hook


@hook
def contribute_prompt(settings: Settings) -> list[Contribution]:
    return [Contribution(settings["instruction"])]

"""Writes docs/reference/settings.md from the settings' declarations."""

from loaders.registry import find_loaders
from loaders.sampling import Sampling
from loaders.settings import declared
from modules.extensions.manifest import read_manifest
from modules.paths import ROOT
from modules.planning.options import load_settings

PAGE = ROOT / "docs/reference/settings.md"
TEXT = """\
<!-- Written by `python tests/run.py --docs`. Change the declarations, not this page. -->
# Settings

A setting has one name in presets and in the API. As a flag it has dashes: `--top-p`. The names in
brackets are other spellings.

## Sampling

These mean the same on every local loader. [Samplers](samplers.md) gives their order and details.

{sampling}

The extension `dry_xtc` adds these:

{dry_xtc}

## Loading

What is unset is [chosen for the model and the machine](../models.md#how-a-loader-is-chosen).
`--cache-8bit` and `--cache-4bit` stand for `--cache-type q8` and `q4`, and `--load-in-8bit` and
`--load-in-4bit` for `--quantise`.

{loading}

These belong to some loaders only, and setting one rules the others out:

{own}
"""


def settings_reference():
    dry_xtc = read_manifest("dry_xtc", ROOT / "extensions/dry_xtc", "bundled")
    common, every = (load_settings(specs, command_line=True) for specs in ((), find_loaders()))
    return TEXT.format(
        sampling=_table(declared(Sampling), has_defaults=True),
        dry_xtc=_table(dry_xtc.sampler_settings, has_defaults=True),
        loading=_table(common),
        own=_table({name: setting for name, setting in every.items() if name not in common}),
    )


def _table(settings, has_defaults=False):
    titles = ["Setting", "Takes", *["Default"] * has_defaults, "Meaning"]
    rows = [titles, ["---"] * len(titles)]
    for name, setting in settings.items():
        aliases = ", ".join(f"`{alias}`" for alias in setting.aliases)
        names = f"`{name}` ({aliases})" if aliases else f"`{name}`"
        defaults = [_default(setting)] if has_defaults else []
        rows.append([names, setting.expected, *defaults, setting.help])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _default(setting):
    return f"`{text}`" if (text := setting.text(setting.default)) else "unset"


if __name__ == "__main__":
    PAGE.write_text(settings_reference(), encoding="utf-8", newline="\n")

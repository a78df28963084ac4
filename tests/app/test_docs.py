import re

import pytest

from loaders.registry import find_loaders
from loaders.sampling import ORDER, Sampling
from loaders.settings import declared
from modules.extensions.manifest import read_manifest
from modules.paths import ROOT
from modules.planning.options import load_settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
DRY_XTC = read_manifest("dry_xtc", ROOT / "extensions/dry_xtc", "bundled")


def settings_table(settings, shows_defaults):
    rows = ["| Setting | Takes | Default | Meaning | Also spelled |", "|---|---|---|---|---|"]
    for name, setting in settings.items():
        default = setting.text(setting.default) if shows_defaults else ""
        aliases = ", ".join(f"`{alias}`" for alias in setting.aliases)
        cells = (f"`{name}`", setting.expected, f"`{default}`" if default else "unset")
        rows.append(f"| {' | '.join(map(str, (*cells, setting.help, aliases)))} |")
    return "\n".join(rows)


TABLES = {
    "sampling": settings_table(declared(Sampling), shows_defaults=True),
    "dry_xtc": settings_table(DRY_XTC.sampler_settings, shows_defaults=True),
    "loading": settings_table(
        load_settings(find_loaders(), command_line=True), shows_defaults=False
    ),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_the_settings_reference_matches_the_declarations(table):
    assert table in (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")


def test_every_link_leads_to_a_file():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), page


def test_the_guide_gives_the_samplers_in_their_order():
    guide = " ".join((ROOT / "docs/reference/samplers.md").read_text(encoding="utf-8").split())
    assert ", ".join(f"`{name}`" for name in ORDER) in guide

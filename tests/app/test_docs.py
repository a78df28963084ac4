import re

import pytest

from loaders.registry import find_loaders
from loaders.sampling import Sampling
from loaders.settings import declared
from modules.paths import ROOT
from modules.planning.options import load_settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def settings_table(settings):
    rows = ["| Setting | Takes | Default | Meaning | Also spelled |", "|---|---|---|---|---|"]
    for name, setting in settings.items():
        default = getattr(Sampling(), name, None)
        aliases = ", ".join(f"`{alias}`" for alias in setting.aliases)
        cells = (f"`{name}`", setting.expected, "unset" if default in (None, ()) else default)
        rows.append(f"| {' | '.join(map(str, (*cells, setting.help, aliases)))} |")
    return "\n".join(rows)


@pytest.mark.parametrize("group", [declared(Sampling), load_settings(find_loaders())])
def test_the_settings_reference_matches_the_declarations(group):
    table = settings_table(group)
    assert table in (ROOT / "docs/settings.md").read_text(encoding="utf-8"), f"Paste:\n{table}"


def test_every_link_leads_to_a_file():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), page

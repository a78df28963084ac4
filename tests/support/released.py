"""What releases have offered, a name on each line. Later versions add lines, and drop none."""

from modules.paths import ROOT

RELEASED = ROOT / "tests" / "released"


def check_released(list_name, offered):
    path = RELEASED / f"{list_name}.txt"
    released, offered = set(path.read_text("utf-8").splitlines()), set(offered)
    lost, new = sorted(released - offered), sorted(offered - released)
    assert not lost, "\n".join(["Users' programs rely on these, so bring them back:", *lost])
    assert not new, "\n".join([f"If these are named for good, add them to {path.name}:", *new])

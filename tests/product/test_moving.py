import json

from tests.support.moving import CHARACTER, GREETING, tgw_chat, turns, write_files
from tests.support.product import loadstone


def test_a_folder_moves_in_and_out_and_into_another(tmp_path):
    def run(*arguments, data="first"):
        return loadstone(*arguments, data=tmp_path / data, cwd=tmp_path)

    files = {
        "user_data/characters/Ivo.yaml": CHARACTER,
        "user_data/logs/chat/Ivo/Über.json": tgw_chat([GREETING, "Hello"], ["Cross?", "Aye"]),
        "user_data/logs/instruct/half.json": '{"internal": [["a',
    }
    write_files(tmp_path / "tgw", files)
    report = json.loads(run("import", "tgw", "--json").stdout)
    assert [(each["kind"], each["name"]) for each in report["imported"]] == [
        ("character", "Ivo"),
        ("chat", "Über"),
    ]
    again = run("import", "tgw")
    assert again.returncode == 0
    assert again.stdout == "Nothing new was imported. Already here: 1 character and 1 chat.\n"
    assert "half.json: It is not valid JSON" in again.stderr

    exported = run("export", "chat", "u\u0308ber").stdout  # as macOS may spell it
    assert [each["content"] for each in json.loads(exported)["messages"]][1:] == ["Cross?", "Aye"]
    assert run("export", "chat", "Über", "--output", "a.md").returncode == 0
    assert (tmp_path / "a.md").read_text("utf-8").endswith("## You\n\nCross?\n\n## Ivo\n\nAye\n")

    assert [run("export", "all", "all.zip").returncode for _ in range(2)] == [0, 1]
    assert run("import", "all.zip", data="second").returncode == 0
    assert run("export", "chat", report["imported"][1]["id"], data="second").stdout == exported


def test_a_title_that_two_chats_have_is_refused_with_their_ids(tmp_path):
    write_files(tmp_path, {"two.json": [turns("Hi", "Ho"), turns("Hi", "Hey")]})
    report = json.loads(loadstone("import", tmp_path / "two.json", "--json", data=tmp_path).stdout)
    result = loadstone("export", "chat", "Hi", data=tmp_path)
    assert result.returncode == 2
    assert [each["id"] in result.stderr for each in report["imported"]] == [True, True]

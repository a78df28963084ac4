"""Messages with calls pass through the app's extensions whole."""

import pytest

from loaders.protocol import Message
from modules.services import Services
from tests.support.casts import book, entry, request_for
from tests.support.extensions import write_extension
from tests.support.guide import write_files
from tests.support.tools import call

EXCHANGE = [
    Message("assistant", "Wait.", reasoning="Hm.", calls=(call("tide", "1"), call("wind", "2"))),
    Message("tool", "Low at the harbour.", name="tide", call_id="1"),
    Message("tool", "Calm.", name="wind", call_id="2"),
]
CHAT = [Message("user", "Hi"), Message("assistant", "Ahoy"), Message("user", "Sail?", name="Ann")]


def test_an_extension_that_hands_back_the_history_loses_nothing(tmp_path):
    folder = write_extension(
        tmp_path / "copier", app="\n@hook\ndef change_history(messages): return messages[2:]"
    )
    extensions = Services(tmp_path, extensions=[str(folder)]).extensions
    assert request_for(extensions, CHAT + EXCHANGE).messages == (CHAT[2], *EXCHANGE)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_result_sets_off_lore_which_never_parts_it_from_its_call(tmp_path, depth):
    lore = book(entry(f"@@depth {depth}\nIt is shallow.", ["harbour"]))
    extensions = Services(tmp_path).extensions
    *_, added, asking, first, second = request_for(
        extensions, CHAT + EXCHANGE, card={}, books=[lore]
    ).messages
    assert (added.content, [asking, first, second]) == ("It is shallow.", EXCHANGE)


@pytest.mark.parametrize(("change", "kept"), [("pass", 0), ("del history['internal'][0]", 2)])
def test_a_script_that_knows_only_pairs_leaves_calls_in_place(tmp_path, change, kept):
    script = f"def history_modifier(history):\n    {change}\n    return history"
    write_files(tmp_path / "extensions/mine", {"script.py": script})
    extensions = Services(tmp_path, extensions=["mine"]).extensions
    messages = [*CHAT, *EXCHANGE, Message("assistant", "Yes."), Message("user", "Now?"), *EXCHANGE]
    assert request_for(extensions, messages).messages == tuple(messages[kept:])

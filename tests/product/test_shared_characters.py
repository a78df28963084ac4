"""Real cards and lorebooks, which are beside the checkout, on a real model."""

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Message
from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.paths import ROOT
from modules.services import Services

SHARED = ROOT.parent / "shared/data"


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real cards are not beside this checkout")
def test_every_card_and_lorebook_imports_and_then_generates(small_model, tmp_path):
    services = Services(tmp_path)
    gallery, replies = services.gallery, services.replies
    values = {"max_tokens": 4, "temperature": 0}

    def answer(character, text="Hello."):
        ask = Ask("run", (Message("user", text),), Setup(character), values)
        *events, done = replies.start(ask)
        assert done.warnings == ()
        assert "".join(event.text for event in events if isinstance(event, Delta)).strip()
        prompt = replies.render(ask).text
        assert "{{" not in prompt
        return prompt

    options = {"threads": 1, "ctx_size": 2048}
    services.manager.load(services.library.at(small_model), options, lambda _: None)
    try:
        for path in sorted((SHARED / "cards").iterdir()):
            if path.name == "tgw-Example.png":
                with pytest.raises(LoadstoneError, match="holds no character card"):
                    gallery.import_file(path.read_bytes(), path.name)
                continue
            id = gallery.import_file(path.read_bytes(), path.name).id
            assert "".join(replies.opening(Setup(id))[1][0][0].split()) in "".join(
                answer(id).split()
            )
        assert "What happened to Eldoria?" in answer("seraphina", "What is Eldoria?")

        for path in sorted((SHARED / "lorebooks").iterdir()):
            gallery.books.use_everywhere(gallery.import_file(path.read_bytes(), path.name).id, True)
        assert "Eldoria" not in answer("ai")
        assert "The Shadowfangs are beasts of darkness" in answer("ai", "Is there a monster?")
    finally:
        services.manager.unload()

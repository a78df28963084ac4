"""A chat in each of the other apps' formats."""

from tests.support.moving import GREETING, chatgpt_chat, node, tgw_chat

TGW = tgw_chat(
    [GREETING, "Hello"],
    ["1 < 2?", "<think>\nEasy.\n</think>\n\nYes"],
    ["Sure?", ""],
    ["", "Quite"],
    user_1={
        "timestamp": "Mar 05, 2025 14:07",
        "attachments": [
            {"name": "a.txt", "type": "text/plain", "content": "one, two"},
            {"name": "b.png", "type": "image", "image_data": "data:"},
        ],
    },
    assistant_1={
        "model_name": "heron",
        "current_version_index": 1,
        "versions": [{"content": t} for t in ("No", "<think>\nEasy.\n</think>\n\nYes", "Maybe")],
    },
    assistant_3={"timestamp": "", "tool_sequence": [{"tool_calls": []}]},
)
TAVERN = [
    {"user_name": "Ana", "character_name": "Ivo", "chat_metadata": {}},
    {"name": "Ivo", "is_user": False, "mes": "Ahoy", "swipes": ["Hail", "Ahoy"], "swipe_id": 1},
    {"name": "Ana", "is_user": True, "mes": "Cross?", "send_date": "September 28, 2024 3:05pm"},
    {"name": "System", "is_user": False, "is_system": True, "mes": "A tip"},
    {
        "name": "Ivo",
        "is_user": False,
        "mes": "Aye, edited",
        "send_date": "2024-9-28 @15h 06m 09s 123ms",
        "swipes": ["Aye", "Nay"],
        "swipe_id": 0,
        "extra": {"model": "heron", "reasoning": "Calm water"},
    },
]
THOUGHTS = {"content_type": "thoughts", "thoughts": [{"content": "Look it up"}]}
WITH_PICTURE = {
    "content_type": "multimodal_text",
    "parts": [{"content_type": "image_asset_pointer"}, "Q"],
}
CHATGPT = chatgpt_chat(
    "Birds",
    "recap",
    root={"message": None},
    hidden=node("root", "system", "x", metadata={"is_visually_hidden_from_conversation": True}),
    q=node("hidden", "user", content=WITH_PICTURE, create_time=1700000000.5),
    think=node("q", "assistant", content=THOUGHTS),
    call=node("think", "assistant", "search()", recipient="web"),
    result=node("call", "tool", "found"),
    a=node("result", "assistant", "A \ue200cite\ue202turn0\ue201", metadata={"model_slug": "m"}),
    recap=node("a", "assistant", content={"content_type": "reasoning_recap", "content": "2s"}),
    b=node("q", "assistant", "B"),
    edit=node("hidden", "user", "Q2"),
)

"""Learns which choices about reasoning a server's chat template responds to, by trying them."""

from loaders.server_dialect import Fields
from modules.serving.http.tokens import Tokens

_CHOICES: tuple[dict[str, Fields], ...] = (
    {level: {"reasoning_effort": level} for level in ("low", "medium", "high")},
    {"on": {"enable_thinking": True}, "off": {"enable_thinking": False}},
    {"on": {"thinking": True}, "off": {"thinking": False}},
)


async def thinking_modes(tokens: Tokens) -> dict[str, Fields]:
    """Each choice, with the template's values that make it."""
    field, question = tokens.dialect.template_values, [{"role": "user", "content": "Hi"}]
    for modes in _CHOICES if field and tokens.dialect.render else ():
        chats = ({"messages": question, field: values} for values in modes.values())
        if len({str(await tokens.render(chat)) for chat in chats}) > 1:
            return modes
    return {}

"""Makes a request's prompt and counts it, and leaves out what does not fit."""

import json
import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from loaders.cuts import find_cuts
from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Message, count_opening_system
from loaders.sampling import constraint_of
from loaders.server_dialect import Fields
from modules.serving.http.bodies import chat_fields
from modules.serving.http.refusals import TOO_LONG, UNSUPPORTED
from modules.serving.http.tokens import LETTERS_PER_TOKEN, TURN_OVERHEAD, Tokens, estimate

_MARK = "loadstone0turn"  # shows where a template puts the user's text


@dataclass(frozen=True)
class Prompt:
    fields: Fields  # of the request's body
    text: str  # as the model reads it; or the messages, if the server does not say
    size: int
    is_exact: bool
    dropped_messages: int = 0
    dropped_tokens: int = 0
    stops: tuple[str, ...] = ()

    @property
    def is_chat(self) -> bool:
        return "messages" in self.fields


@dataclass(frozen=True)
class Prompts:
    tokens: Tokens
    context: int
    thinking: Mapping[str, Fields]  # the template's values for each choice
    is_strict: bool = False  # see `messages.as_json`

    async def fitting(self, request: Generate) -> AsyncGenerator[Prompt, None]:
        """The longest that fits. Shorter ones follow, in case the server finds that it does not."""
        choices = list(self._ever_shorter(request))
        most = request.sampling.max_tokens or self.context
        budget = self.context - (min(most, self.context // 4) if request.trim else 1)
        for choice, dropped in choices:
            is_last = choice is choices[-1][0]
            if not is_last and _rough_size(choice) > 2 * self.context:
                continue  # not worth sending
            prompt = replace(await self.whole(choice), dropped_messages=dropped)
            if is_last and prompt.is_exact and prompt.size >= self.context:
                raise _too_long(prompt.size, self.context, request)
            if is_last or prompt.size <= budget:
                cut = (request.text or "").removesuffix(choice.text or "")
                yield replace(prompt, dropped_tokens=await self._count(cut) if cut else 0)

    async def whole(self, request: Generate) -> Prompt:
        dialect = self.tokens.dialect
        if request.tokens is not None:
            text = await self.tokens.spell(request.tokens) if dialect.spell else ""
            return Prompt({"prompt": request.tokens}, text, len(request.tokens), True)
        if request.text is not None:
            return await self._raw(request.text)
        if request.role == "user" and not dialect.continues_user:
            return await self._users_turn(request)
        fields = self._chat(request)
        if not dialect.render:
            text = json.dumps(fields["messages"], indent=1, ensure_ascii=False)
            return Prompt(fields, text, _rough_size(request), False)
        if isinstance(rendered := await self.tokens.render(fields), str):
            prompt = replace(await self._raw(rendered), fields=fields)
        else:
            text = await self.tokens.spell(rendered) if dialect.spell else ""
            prompt = Prompt(fields, text, len(rendered), True)
        _check_tools_shown(prompt)
        return prompt

    async def _raw(self, text: str) -> Prompt:
        size = await self._count(text, with_bos=True)
        return Prompt({"prompt": text}, text, size, bool(self.tokens.dialect.tokenise))

    async def _count(self, text: str, *, with_bos: bool = False) -> int:
        if not self.tokens.dialect.tokenise:
            return estimate(text)
        return len(await self.tokens.of(text, with_bos=with_bos))

    async def _users_turn(self, request: Generate) -> Prompt:
        """The chat's own prompt, cut where the user's next text would stand."""
        marked = (*request.messages, Message("user", _MARK))
        asked = replace(request, messages=marked, role="assistant", prefill="", thought="")
        opening, _, ending = (await self.whole(asked)).text.rpartition(_MARK)
        stops = tuple(ending.split()[:1])
        return replace(await self._raw(opening + request.prefill), stops=stops)

    def _chat(self, request: Generate) -> dict[str, Any]:
        thinking = self.thinking.get(request.thinking or "", {})
        return chat_fields(request, self.tokens.dialect, thinking, is_strict=self.is_strict)

    def _ever_shorter(self, request: Generate) -> Iterator[tuple[Generate, int]]:
        """With how many messages each leaves out. The cuts stay put as a chat or a text grows."""
        yield request, 0
        step = self.context // 4
        if request.is_raw:
            text, step = request.text or "", step * LETTERS_PER_TOKEN
            nearest = max(1, (len(text) - 2 * self.context * LETTERS_PER_TOKEN) // step) * step
            for cut in range(nearest, len(text), step) if request.trim else ():
                yield replace(request, text=text[cut:]), 0
            return
        needed = tuple(message for message in request.messages if not message.optional)
        opening = count_opening_system(needed)
        sizes = [estimate(message.content) + TURN_OVERHEAD for message in needed]
        for cut in find_cuts(needed, sizes, opening, step) if request.trim else [opening]:
            if len(kept := needed[:opening] + needed[cut:]) < len(request.messages):
                yield replace(request, messages=kept), cut - opening


def without_last_space(request: Generate) -> Generate:
    """A space belongs to the next word's token. After one on its own, models write nonsense."""
    name = "prefill" if request.text is None else "text"
    text = getattr(request, name)
    if request.resumes and re.fullmatch(r"\S ", text[-2:]) and not constraint_of(request.sampling):
        return replace(request, **{name: text[:-1]})
    return request


def _check_tools_shown(prompt: Prompt) -> None:
    """A server takes tools without a word, though its template has no place for them."""
    names = [tool["function"]["name"] for tool in prompt.fields.get("tools", ())]
    is_wanted = names and prompt.fields["tool_choice"] != "none"
    if is_wanted and prompt.text and not all(name in prompt.text for name in names):
        message = "The server's chat template leaves tools out. Start it with one that has them."
        raise LoadstoneError(message, UNSUPPORTED, "tools")


def _rough_size(request: Generate) -> int:
    calls = (call.arguments for message in request.messages for call in message.calls)
    tools = request.toolbox.tools if request.toolbox else ()
    texts = [request.text or "", request.prefill, request.thought, *calls]
    texts += [tool.description + tool.parameters for tool in tools]
    texts += [message.content for message in request.messages]
    return sum(map(estimate, texts)) + TURN_OVERHEAD * len(request.messages)


def _too_long(size: int, context: int, request: Generate) -> LoadstoneError:
    subject = "Even without older turns, the prompt" if request.trim else "The prompt"
    return LoadstoneError(
        f"{subject} is {size} tokens, and the context holds {context}, reply included. "
        "Shorten the text, or give the server a larger context.",
        TOO_LONG,
    )

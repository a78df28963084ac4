"""Makes a prompt of a text or of tokens as they stand, with no chat template."""

from collections.abc import Sequence
from dataclasses import replace

from loaders.errors import LoadstoneError
from loaders.protocol import Generate, well_formed
from loaders.runtime.engine import Engine
from loaders.runtime.prompt import Prompt, with_bos, without_last_space


def raw_prompt(engine: Engine, request: Generate) -> Prompt:
    """A special token that the text spells is recognised. Only a text is given a BOS."""
    whole, vocabulary = well_formed(request.text or ""), engine.info.vocabulary
    if (given := request.tokens) is not None:
        return Prompt(spell(engine, given), list(given), vocabulary.end_tokens, is_answering=True)
    text = without_last_space(whole, request)
    tokens = with_bos(engine, engine.encode(text))
    if not tokens:  # a model without BOS learnt that a new text follows the end of the last
        tokens = engine.encode(vocabulary.bos_token or vocabulary.eos_token)
    return Prompt(text, tokens, vocabulary.end_tokens, is_answering=True, owes_space=text != whole)


def spell(engine: Engine, tokens: Sequence[int]) -> str:
    size = engine.info.vocabulary.size
    if unknown := [token for token in tokens if not 0 <= token < size]:  # llama.cpp would abort
        message = f"There is no token {unknown[0]}. This model's are from 0 to {size - 1}."
        raise LoadstoneError(message, "invalid_request", "tokens")
    return b"".join(map(engine.token_bytes, tokens)).decode(errors="replace")


def with_room(prompt: Prompt, engine: Engine, max_tokens: int | None) -> tuple[Prompt, int]:
    """Its end, and how many tokens were left out.

    Cuts are counted from the start, so one holds while the text grows, and the cache is reused.
    """
    context = engine.info.context
    budget, step = context - min(max_tokens or context // 4, context // 2), context // 4
    if len(prompt.tokens) <= budget:
        return prompt, 0
    cut = ((len(prompt.tokens) - budget) // step + 1) * step
    kept = prompt.tokens[cut:]
    text = b"".join(map(engine.token_bytes, kept)).decode(errors="ignore")
    return replace(prompt, text=text, tokens=with_bos(engine, kept)), cut

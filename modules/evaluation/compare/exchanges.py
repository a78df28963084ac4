"""Sets two sides' replies to one prompt beside each other."""

import math
from collections.abc import Sequence

from loaders.protocol import Odds
from modules.evaluation.compare.answering import Answer, parting_odds
from modules.evaluation.compare.comparison import Exchange, Likely, Said
from modules.evaluation.compare.prompts import Conversation
from modules.receipts.divergence import find_divergence
from modules.receipts.receipt import Written


def exchange(asked: Conversation, a: Answer, b: Answer, *, same_vocabulary: bool) -> Exchange:
    spellings = {odds.token: odds.spelling for odds in (*a.odds, *b.odds)}

    def spell(tokens: Sequence[int]) -> str:
        return _decoded("".join(spellings[token] for token in tokens))

    divergence = find_divergence(a.written, b.written, spell if same_vocabulary else None)
    rivals = parting_odds((a, b), divergence.token) if divergence else [(), ()]
    wording, same_prompt = None, None
    if a.prompt and b.prompt:
        wording = find_divergence(Written(a.prompt.text), Written(b.prompt.text))
        if a.prompt.tokens and b.prompt.tokens:
            same_prompt = a.prompt.tokens == b.prompt.tokens
        else:
            same_prompt = not wording and a.done.prompt_tokens == b.done.prompt_tokens
    return Exchange(
        asked[-1].content,
        (_said(a, rivals[0]), _said(b, rivals[1])),
        divergence,
        None if same_prompt else wording,  # one loader may spell out a BOS that another adds
        (a.done.prompt_tokens, b.done.prompt_tokens),
        same_prompt,
    )


def _said(answer: Answer, rivals: Sequence[Odds]) -> Said:
    likely = (Likely(_decoded(each.spelling), math.exp(each.logprob or 0)) for each in rivals)
    written, done = answer.written, answer.done
    return Said(
        written.text, written.reasoning, done.completion_tokens, done.finish_reason, (*likely,)
    )


def _decoded(spelling: str) -> str:
    return spelling.encode("latin-1").decode(errors="replace")

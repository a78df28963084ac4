"""Says in a word how far two sides disagree, by stated thresholds."""

from collections.abc import Iterator

from modules.evaluation.compare.comparison import Comparison, Verdict

MOST_KL = 0.01
LEAST_AGREEMENT = 0.93
MOST_PERPLEXITY = 0.02  # as a share of A's
MOST_LENGTH = 0.25
FEWEST_PROMPTS = 5  # to judge lengths by, since replies that have parted differ by chance

THRESHOLDS = (
    f"Close means that both read the same prompt tokens, mean KL is at most {MOST_KL}, the top "
    f"token agrees at {LEAST_AGREEMENT:.0%} of places or more, perplexity is within "
    f"{MOST_PERPLEXITY:.0%}, and over {FEWEST_PROMPTS} or more prompts the median reply length is "
    f"within {MOST_LENGTH:.0%}."
)
HEADLINES = {
    "identical": "Identical: no difference was found.",
    "close": "Close: expect other wording at times, and much the same quality.",
    "different": "Different: expect other answers.",
    "unknown": "Unknown: too little could be measured to say how far they differ.",
}


def judge(comparison: Comparison) -> Verdict:
    """A difference is not a fault: neither side is taken to be the right one."""
    count, agreement = len(comparison.exchanges), comparison.agreement
    is_same = comparison.same_replies == count
    replies = f"{comparison.same_replies} of {count} replies are the same."
    if faults := tuple(_faults(comparison)):
        return Verdict("different", (*faults, replies))
    if not agreement:
        return Verdict("identical" if is_same else "unknown", (replies,))
    first, second = (side.text for side in comparison.sides)
    is_exact = agreement.top_token == 1 and not agreement.kl_worst and first == second
    return Verdict("identical" if is_same and is_exact else "close", (replies,))


def _faults(comparison: Comparison) -> Iterator[str]:
    exchanges, agreement = comparison.exchanges, comparison.agreement
    if comparison.same_vocabulary is False:
        yield "They have different vocabularies."
    elif comparison.same_text_tokens is False:
        yield "They make different tokens of the text."
    if worded := sum(bool(each.prompt_divergence) for each in exchanges):
        yield f"The rendered prompt differs for {worded} of {len(exchanges)} prompts."
    split = sum(each.same_prompt is False and not each.prompt_divergence for each in exchanges)
    if split and comparison.same_vocabulary is not False:
        yield f"They make different tokens of {split} of {len(exchanges)} prompts."
    if agreement and (agreement.kl_mean or 0) > MOST_KL:
        yield f"The mean KL divergence is {agreement.kl_mean:.3g}."
    if agreement and agreement.top_token < LEAST_AGREEMENT:
        yield f"The top token agrees at only {agreement.top_token:.1%} of places."
    first, second = (side.text for side in comparison.sides)
    if agreement and first and second:
        change = second.perplexity / first.perplexity - 1
        if abs(change) > MOST_PERPLEXITY:
            yield f"B's perplexity is {abs(change):.1%} {'higher' if change > 0 else 'lower'}."
    change = comparison.length_ratio - 1
    if len(exchanges) >= FEWEST_PROMPTS and abs(change) > MOST_LENGTH:
        way = "longer" if change > 0 else "shorter"
        yield f"B's replies are typically {abs(change):.0%} {way}."

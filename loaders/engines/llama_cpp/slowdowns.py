"""What a long context and a quantised cache cost on a CPU, told from the model's shape.

For each token, a CPU reads the weights once, and every head reads its keys and values once.
"""

from loaders.facts import Shape, Weights
from loaders.memory import CACHE_BYTES, Setup

# The time for a byte that a head reads, over that for a byte of weights: the least and the most
# that were measured, with flash attention and without.
ATTENTION_COST = {"on": (1.0, 4.0), "off": (0.5, 2.0)}
WORTH_SAYING = 2  # times slower, on the quickest CPU


def slowdowns(shape: Shape, weights: Weights, setup: Setup) -> tuple[str, ...]:
    if setup.on_gpu:
        return ()
    flash, notes = setup.settings["flash_attention"], []
    share = _attention_share(shape, weights, setup.ctx_size)
    least, most = (1 + cost * share for cost in ATTENTION_COST[flash])
    if round(least) >= WORTH_SAYING:
        notes.append(
            f"With its context full, a CPU writes {least:.0f} to {most:.0f} times slower than at "
            "the start of a chat."
        )
        if flash == "on":
            notes[-1] += " Flash attention off suits long chats, and slows short ones."
    if setup.cache_type != "f16" and flash == "on":
        notes.append(
            f"With a {setup.cache_type} cache, a CPU reads long prompts up to 3 times slower."
        )
    return tuple(notes)


def _attention_share(shape: Shape, weights: Weights, context: int) -> float:
    """0 for a mixture, since the headers' facts do not say how many experts a token reads."""
    if weights.experts or not weights.dense:
        return 0
    seen = sum(min(context, layer.window or context) for layer in shape.layers if layer.keys)
    attention = seen * shape.heads * shape.head_size * 2 * CACHE_BYTES["f16"]
    return attention / (weights.dense + (weights.output or weights.embedding))

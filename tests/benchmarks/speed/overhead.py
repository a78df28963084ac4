"""What all that is ours adds to a token: the loop, the sampler, the pipe, the app and HTTP.

The other side is the engine's forward and nothing else, at the same depth. Neither reads a prompt
again, so a round takes a fraction of a second, and there are enough of them to see 5%.
"""

import time

from loaders.runtime.engine import Run
from tests.benchmarks.speed.client import ask
from tests.benchmarks.speed.pairing import Spread
from tests.benchmarks.speed.rig import Q4_0
from tests.benchmarks.speed.serving import SAMPLERS
from tests.benchmarks.speed.table import MORE, Row, Target


class BareEngine:
    def __init__(self, path, threads, plan, depth):
        from tests.support.engines import open_engine

        layers = tuple(d["layers"] for d in plan["devices"] if d["name"] != "CPU")
        same = {name: plan[name] for name in ("ctx_size", "cache_type", "cpu_layers", "settings")}
        self._engine = open_engine(plan["loader"], path, threads=threads, gpu_layers=layers, **same)
        self._depth = depth
        self._engine.forward([Run(0, range(depth), 0)])

    def token_seconds(self, tokens):
        """As through HTTP, the first token is not timed."""
        self._engine.rewind(0, self._depth - 1)
        self._engine.forward([Run(0, [0], 1)])
        began = time.perf_counter()
        for token in range(1, tokens):
            self._engine.forward([Run(0, [token], 1)])
        return (time.perf_counter() - began) / (tokens - 1)


def overhead(rig):
    """Q4_0 has the quickest token, so our share of it is the largest."""
    rig.stop()
    server, messages, tokens = rig.ours(Q4_0, "off"), rig.prompts.story(), rig.sizes.short_reply
    depth = ask(server.url, messages, 2).prompt_tokens
    bare = rig.apart(BareEngine, rig.gguf(Q4_0), rig.threads, server.plan, depth)
    bare.token_seconds(tokens)
    sides = (
        lambda sampler: 1000 / ask(server.url, messages, tokens, sampler).writing_rate,
        lambda _: 1000 * bare.token_seconds(tokens),
    )
    for name, sampler in SAMPLERS.items():
        ours, theirs = rig.in_turns(sides, sampler.copy, 40)
        interval = [MORE.format(end - 1) for end in Spread.of_ratios(ours, theirs).interval or ()]
        yield Row(
            f"A token's time through HTTP, {name}, {Q4_0}",
            *(ours, "{:.2f} ms", "the bare engine", theirs, Target("under", 0.05), MORE),
            note=f"the median's 95% interval is {' to '.join(interval)}." * bool(interval),
        )

"""Times the choice of one token from 150,000, against Transformers' processors on the same rows.

It runs a request's real `Job`, hooks and their guard included, with no model behind it.
"""

import itertools
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
import transformers

from loaders.protocol import Fault, Generate, Message
from loaders.runtime.extensions import RequestHooks
from loaders.runtime.job import Job
from loaders.runtime.prompt import PromptFormat
from loaders.runtime.sampling.sampler import Sampler
from loaders.runtime.tokenizer import EngineTokenizer
from loaders.sampling import Sampling
from tests.support.sampling import bundled, worded_engine

SIZE, CONTEXT, TOKENS, ROUNDS = 150_000, 8_000, 40, 9
USUAL = Sampling(temperature=0.8, top_p=0.95, repetition_penalty=1.1, seed=1)


def make_rows(random):
    """Peaked is like a model's: odds that fall as a power of the rank. Flat is the worst case."""
    ranks = np.log(np.arange(1, SIZE + 1))
    peaked = [20 - slope * random.permutation(ranks) for slope in np.linspace(1.2, 3, 10)]
    flat = random.normal(size=(10, SIZE))
    for row in (*peaked, *flat):
        row[:260] = -20  # neither an end token nor half a character
    return {"peaked": np.array(peaked, np.float32), "flat": flat.astype(np.float32)}


def milliseconds(start, rows):
    """The mean for a token. The first is left out: it reads the prompt."""
    advance = start()
    advance(rows[0])
    began = time.process_time()
    for row in itertools.islice(itertools.cycle(rows), TOKENS):
        advance(row)
    return (time.process_time() - began) / TOKENS * 1000


def bare(prompt):
    sampler = Sampler(USUAL, SIZE, len(prompt))
    tokens = list(prompt)
    return lambda row: tokens.append(sampler.pick(row, tokens))


def ours(engine, prompt, *extensions):
    tokenizer, form = EngineTokenizer(engine), PromptFormat(engine)
    built = form.build([Message("user", "Hi")])
    request = Generate((Message("user", "Hi"),), USUAL, extensions=extensions)

    def emit(event):
        assert not isinstance(event, Fault), event

    def start():
        hooks = RequestHooks(request, tokenizer, emit)
        job = Job(request, engine, replace(built, tokens=list(prompt)), hooks, emit, 0)
        return lambda row: job.advance(row[None])

    return start


def theirs(prompt):
    ids = torch.tensor([prompt[-USUAL.repetition_penalty_range :]])
    steps = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(USUAL.repetition_penalty),
            transformers.TemperatureLogitsWarper(USUAL.temperature),
            transformers.TopPLogitsWarper(USUAL.top_p),
        ]
    )
    return lambda: lambda row: steps(ids, torch.from_numpy(row)[None]).softmax(-1).multinomial(1)


def main():
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    engine = worded_engine([f" w{number}" for number in range(260, SIZE)], context=16_384)
    prose = (260 + random.zipf(1.2, CONTEXT) % (SIZE - 260)).tolist()
    both = bundled("dry_xtc", dry_multiplier=0.8, xtc_probability=0.5)
    cases = {
        "Transformers' processors": theirs(prose),
        "The sampler alone": lambda: bare(prose),
        "In a request, with no extension": ours(engine, prose),
        "With `dry_xtc` on but neutral": ours(engine, prose, bundled("dry_xtc")),
        "With DRY and XTC": ours(engine, prose, both),
    }
    rows, times = make_rows(random), defaultdict(list)
    for _, title, shape in itertools.product(range(ROUNDS), cases, rows):
        times[title, shape].append(milliseconds(cases[title], rows[shape]))
    print(f"Temperature 0.8, top-p 0.95 and a repetition penalty, after {CONTEXT:,} tokens.")
    print(f"CPU ms a token, in the best of {ROUNDS} rounds, and as a share of Transformers'.\n")
    print("| | Peaked rows | Flat rows |\n|---|---|---|")
    for title in cases:
        pairs = [(min(times[title, each]), min(times[next(iter(cases)), each])) for each in rows]
        print(f"| {title} | {' | '.join(f'{own:.2f} ({own / base:.1%})' for own, base in pairs)} |")


if __name__ == "__main__":
    main()

"""Runs one model in each format on each loader: its answer, perplexity and tokens per second."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from loaders.protocol import Delta, Generate, Load, Message
from loaders.sampling import Sampling
from modules.services import Services
from tests.benchmarks.cache import perplexity
from tests.support.engines import DistantEngine, environment_of
from tests.support.hqq_models import hqq_model
from tests.support.product import SMALL, real_model
from tests.support.quantised import SENSIBLE_AQLM, cached

QUESTION = "Name the capital of France."
STORY = "Write a long story about a lighthouse keeper and the ships that pass."
WINDOW = 1024
NATIVE, REPACKED = {"loader": "transformers"}, {"loader": "llama.cpp"}


def packed(format, **options):
    return lambda repo: cached(repo, format, **options)


# How each is made, and the settings of its rows. The first row is what the others are held to.
FORMATS = {
    "bfloat16": (
        real_model,
        NATIVE,
        REPACKED,
        *(REPACKED | {"quantise": size} for size in ("8bit", "4bit")),
        *(NATIVE | {"quantise": size} for size in ("8bit", "4bit")),
    ),
    "GPTQ, symmetric": (packed("gptq", group_size=64), NATIVE, REPACKED, {"loader": "autogptq"}),
    "GPTQ, asymmetric": (packed("gptq", group_size=64, sym=False), NATIVE, REPACKED),
    "GPTQ, act-order": (packed("gptq", group_size=64, act_order=True), NATIVE, REPACKED),
    "AWQ": (packed("awq", group_size=64), NATIVE, REPACKED),
    "HQQ": (lambda repo: hqq_model(real_model(repo), dtype="float16"), {"loader": "hqq"}, REPACKED),
    "AQLM": (packed("aqlm", **SENSIBLE_AQLM), NATIVE, REPACKED),
    "bitsandbytes": (packed("bitsandbytes"), NATIVE),
    "compressed-tensors": (packed("compressed-tensors"), NATIVE),
    "FP8": (packed("fp8"), NATIVE),
}


class Row:
    """The model, loaded as the app would load it."""

    def __init__(self, folder, options, data, stack):
        self._services = services = Services(data)
        stack.callback(services.manager.unload)
        self._loaded = services.manager.load(services.library.at(folder), options)
        plan, self.speeds = self._loaded.plan, []
        how = plan.settings.get("quantise") or plan.repack
        self.name = f"{plan.loader.id}, {how}" if how else plan.loader.id

    def ask(self, text, max_tokens):
        request = Generate((Message("user", text),), Sampling(temperature=0, max_tokens=max_tokens))
        *events, done = self._loaded.backend.generate(request)
        return "".join(each.text for each in events if isinstance(each, Delta)), done

    def perplexity(self, text):
        plan, model = self._loaded.plan, self._loaded.model
        path = self._services.repacks.copies()[0].path if plan.repack else model.path
        module = plan.loader.engine.module
        request = Load(module, str(path), WINDOW, plan.threads, settings=plan.settings)
        engine = DistantEngine(environment_of(plan.loader.id), request)
        try:
            return perplexity(engine, engine.encode(text)[: WINDOW + 1], WINDOW)
        finally:
            engine.close()


def compare(name, folder, settings, flags):
    text = flags.text.read_text(encoding="utf-8")[: 10 * WINDOW]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        common = {"threads": flags.threads, "ctx_size": WINDOW}
        rows = [
            Row(folder, common | s, Path(scratch, str(i)), stack) for i, s in enumerate(settings)
        ]
        answers = [row.ask(QUESTION, 12)[0].partition("\n")[0] for row in rows]
        for _ in range(flags.rounds):
            for row in rows:
                row.speeds.append(row.ask(STORY, flags.tokens)[1].tokens_per_second)
        scores = [row.perplexity(text) for row in rows]
    for row, answer, score in zip(rows, answers, scores, strict=True):
        ratio = statistics.median(a / b for a, b in zip(row.speeds, rows[0].speeds, strict=True))
        change, gain = (f" ({score / scores[0] - 1:+.2%})", f" ({ratio:.1f}x)")
        if row is rows[0]:
            change = gain = ""
        speed = statistics.median(row.speeds)
        print(f"| {name} | {row.name} | {answer} | {score:.2f}{change} | {speed:.1f}{gain} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="A plain text file, such as WikiText-2's test set.")
    parser.add_argument("--model", default=SMALL.replace("135", "360"))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=32)
    flags = parser.parse_args()
    print("| Format | Loader | Answer | Perplexity | Tokens/s |\n|---|---|---|---|---|")
    for name in flags.formats:
        make, *settings = FORMATS[name]
        compare(name, make(flags.model), settings, flags)


if __name__ == "__main__":
    main()

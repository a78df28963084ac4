"""Where speculation should win, and where it should at least not lose."""

import statistics
from dataclasses import replace
from functools import partial

from tests.benchmarks.speed.client import ask_cold, whole_rate
from tests.benchmarks.speed.prompts import EDITS, copied_share
from tests.benchmarks.speed.rig import BF16, Q4_0, folder_of
from tests.benchmarks.speed.serving import race, rate_row, streams_row
from tests.benchmarks.speed.table import Target

NO_LOSS = {"peer": "speculation off", "target": Target("at least", 0.97)}


def editing(rig):
    servers, target = (rig.ours(Q4_0), rig.peer(Q4_0)), Target("at least", 1.6)
    for name, text in EDITS.items():
        answers, note = _edits(rig, servers, text, 35)
        rates = [[each.writing_rate for each in side] for side in answers]
        yield rate_row(f"{name}, {Q4_0}", servers, rates, target=target, note=note)
        rates = [[whole_rate([each]) for each in side] for side in answers]
        yield rate_row("The same, with the time to read its prompt", servers, rates, target=target)


def speculation(rig):
    for kind in rig.kinds:
        servers = rig.ours(kind), rig.ours(kind, "off")
        yield streams_row(rig, f"Speculation with nothing to copy, {kind}", servers, 35, **NO_LOSS)
    if BF16 in rig.kinds:
        servers = rig.ours(BF16), rig.ours(BF16, "off")
        answers, note = _edits(rig, servers, EDITS["Editing code"], 40)
        rates = [[each.writing_rate for each in side] for side in answers]
        yield rate_row(f"Speculation on editing code, {BF16}", servers, rates, note=note, **NO_LOSS)


def draft(rig):
    kind, library = rig.kinds[-1], rig.new_folder()
    small = rig.gguf(Q4_0, folder_of(rig.options.draft))
    (library / small.name).write_bytes(small.read_bytes())
    flags = "--ctx-size", rig.sizes.context, "--model-dir", library
    servers = rig.warm_up(rig.loadstone(rig.gguf(kind), *flags)), rig.ours(kind, "off")
    workload = f"Speculation with {small.stem} in the library, {kind}"
    said = [line.strip() for line in servers[0].log.splitlines() if "draft model" in line]
    row = streams_row(rig, workload, servers, 35, **NO_LOSS)
    yield replace(row, note=" ".join([*(said or ["It was not taken as a draft model."]), row.note]))


def _edits(rig, servers, text, seconds):
    def measure(url, messages):
        return ask_cold(url, messages, rig.sizes.edit, may_end=True)

    answers = race(rig, servers, measure, partial(rig.prompts.asking, text), seconds)
    share = statistics.mean(copied_share([{"content": text}], each.text) for each in answers[0])
    same = sum(ours.text == theirs.text for ours, theirs in zip(*answers, strict=True))
    length = statistics.median_low(each.tokens for each in answers[0])
    return answers, (
        f"{share:.0%} of a reply of {length} tokens was copied from a prompt of "
        f"{answers[0][0].prompt_tokens}. Both sides wrote the same in {same} of "
        f"{len(answers[0])} rounds."
    )

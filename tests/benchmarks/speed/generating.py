"""Loadstone against Transformers' `generate`, which is called directly and so pays for no HTTP."""

import time

from tests.benchmarks.speed.client import ask_together, whole_rate
from tests.benchmarks.speed.servers import CPU, GPU
from tests.benchmarks.speed.table import RATE, Row, Target


class Generator:
    """It belongs in a process apart."""

    def __init__(self, folder, dtype, threads):
        import torch
        import transformers

        torch.set_num_threads(threads)
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        self._model = model.to(device)
        self._build = (
            f"Transformers {transformers.__version__} and torch {torch.__version__} "
            f"({torch.backends.cpu.get_cpu_capability()})"
        )

    def about(self):
        return CPU if self._model.device.type == "cpu" else GPU, self._build

    def rate(self, batches, tokens):
        began, written = time.perf_counter(), 0
        for prompts in batches:
            inputs = self._tokenizer.apply_chat_template(
                prompts, add_generation_prompt=True, padding=True, return_tensors="pt"
            ).to(self._model.device)
            lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
            output = self._model.generate(
                **inputs, **lengths, do_sample=False, repetition_penalty=1.0
            )
            written += output[:, inputs["input_ids"].shape[1] :].cpu().numel()
        return written / (time.perf_counter() - began)


class Match:
    def __init__(self, rig, server, dtype):
        self._rig, self._server, self._dtype = rig, rig.warm_up(server), dtype
        self._peer = rig.apart(Generator, rig.folder, dtype, rig.threads)
        self._place, self.build = self._peer.about()
        self._peer.rate([[rig.prompts.story()]], 2)

    def rows(self, workload, streams, tokens, seconds, target, **others):
        rig, url, peer = self._rig, self._server.url, self._peer

        def ours(prompts):
            return whole_rate(ask_together(url, prompts, tokens))

        def in_a_batch(prompts):
            return peer.rate([prompts], tokens)

        def one_by_one(prompts):
            return peer.rate([[each] for each in prompts], tokens)

        ways = {", one after another": one_by_one, ", as one batch": in_a_batch}
        ways = ways if streams > 1 else {"": in_a_batch}
        sides = [ours, *ways.values()]
        mine, *theirs = rig.in_turns(sides, lambda: rig.prompts.stories(streams), seconds)
        others["places"] = self._server.place, self._place
        for (way, measure), rates in zip(ways.items(), theirs, strict=True):
            # The target is for those who call it as requests come; a batch must be gathered first.
            wanted = None if measure is in_a_batch and streams > 1 else Target("at least", target)
            yield Row(
                workload, mine, RATE, f"`generate`, {self._dtype}{way}", rates, wanted, **others
            )


def folder(rig):
    rig.stop()
    match = Match(rig, server := rig.loadstone(rig.folder), "bfloat16")
    note = f"Loadstone chose {server.plan['loader']}. The peer is {match.build}."
    about = {"limit": rig.limit(rig.folder, server.place), "note": note}
    yield from match.rows(
        "A safetensors folder, all defaults", 1, rig.sizes.reply, 50, 2.7, **about
    )


def loader(rig):
    """The peer computes in the type that we chose, so that a lead is not from that choice."""
    rig.stop()
    flags = "--loader", "transformers", "--ctx-size", rig.sizes.context
    server = rig.loadstone(rig.folder, *flags)
    dtype, tokens = server.plan["settings"]["dtype"], rig.sizes.short_reply
    match = Match(rig, server, dtype)
    for name, streams, seconds, target in ("one stream", 1, 35, 1), ("four streams", 4, 70, 2):
        limit = rig.limit(rig.folder, server.place, streams=streams)
        about = {
            "limit": limit,
            "note": f"both sides are {match.build}." * (streams == 1),
        }
        yield from match.rows(
            f"The transformers loader, {name}", streams, tokens, seconds, target, **about
        )

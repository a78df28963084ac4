"""Answer each row of a JSONL or CSV file. Start it again to resume."""

import argparse
import json
from pathlib import Path

from loaders.settings import Setting
from modules.cli.flags import add_lock_flag, add_model_argument, add_setting_flags, load_options
from modules.cli.generation import add_generation_flags, ask_from, check_ask, read_text
from modules.cli.prepare import describe, prepare_wanted
from modules.evaluation.batch.asker import Asker
from modules.evaluation.batch.columns import Columns
from modules.evaluation.batch.job import open_job
from modules.evaluation.batch.tally import Tally, duration
from modules.progress import TerminalProgress
from modules.services import Services

SETTINGS = {
    "concurrency": Setting(
        int, "How many rows are in flight. Unset, twice what the model takes at once.", 1, 4096
    )
}


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    model = add_model_argument(parser)
    rows = parser.add_argument(
        "input", metavar="IN", type=Path, help="JSONL or CSV: prompt or messages, and maybe id."
    )
    out = parser.add_argument("output", metavar="OUT", type=Path, help="JSONL, with id and text.")
    add_lock_flag(parser, model, rows, out)
    section = add_setting_flags(parser, "the job", SETTINGS)
    prompt = section.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", metavar="TEXT", help="Ask this, with {{column}} filled in.")
    prompt.add_argument("--prompt-file", metavar="FILE", type=Path, help="Read --prompt from it.")
    section.add_argument("--retry-failed", action="store_true", help="Ask the failed rows again.")
    section.add_argument("--json", action="store_true", help="Print the counts as JSON.")
    add_generation_flags(parser, services)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    options, ask = load_options(arguments, services.specs), ask_from(arguments, "batch")
    check_ask(services, arguments, ask)
    columns = Columns(_prompt(arguments))
    with (
        TerminalProgress() as progress,
        open_job(arguments.input, arguments.output, columns, progress) as job,
    ):
        model, options = prepare_wanted(services, arguments, options, progress, ask)
        loaded = services.manager.load(model, options, progress)
        progress.say(describe(loaded))
        asker = Asker(services.replies, ask, loaded, progress)
        tally = job.run(asker, arguments.concurrency, retry_failed=arguments.retry_failed)
    print(json.dumps(tally.as_json()) if arguments.json else _summary(tally, arguments.output))


def _prompt(arguments: argparse.Namespace) -> str | None:
    if path := arguments.prompt_file:
        return read_text(path, "prompt").removesuffix("\n")
    return arguments.prompt  # type: ignore[no-any-return]


def _summary(tally: Tally, output: Path) -> str:
    lines = [
        f"{tally.answered:,} of {tally.rows:,} rows are answered in {output}.",
        f"This run did {tally.done - tally.resumed:,} in {duration(tally.seconds)}.",
    ]
    if tally.failed:
        lines.append(f'{tally.failed:,} failed, and have "error" in place of "text".')
    return " ".join(lines)

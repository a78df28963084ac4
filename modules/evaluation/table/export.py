"""Tables as Markdown, CSV and JSON, the same from the page and from the command."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields

from modules.evaluation.cells import csv_cell, markdown_cell
from modules.evaluation.table.table import Row, Table

_FIGURES = [each.name for each in fields(Row) if each.name not in ("notes", "making")]


def headings(table: Table) -> list[str]:
    timed = [row for row in table.rows if row.seconds]
    if not timed:
        return ["Perplexity"]

    def shared(name: str, form: str, otherwise: str) -> str:
        values = {getattr(row, name) for row in timed}
        return form.format(*values) if len(values) == 1 else otherwise

    return [
        f"{shared('memory_kind', 'Peak {}', 'Peak memory')}, MiB",
        "Load, s",
        f"{shared('prompt_tokens', 'Read {:,} tokens', 'Read')}, s",
        f"{shared('generated_tokens', 'Generate {}', 'Generate')}, s",
        "Perplexity",
    ]


def figures(table: Table, row: Row) -> list[str]:
    """One for each of the headings."""
    times = row.load_seconds, row.prompt_seconds, row.generation_seconds
    values = [(row.memory_mib, ","), *((each, ",.2f") for each in times), (row.perplexity, ",.3f")]
    cells = ["-" if value is None else format(value, form) for value, form in values]
    return cells[-len(headings(table)) :]


def remarks(table: Table) -> list[str]:
    """Rows with the same thing to say share a line."""
    labels: dict[str, list[str]] = {}
    for row in table.rows:
        for remark in row.remarks:
            labels.setdefault(remark, []).append(row.label)
    return [
        f"{'Each plan' if len(rows) == len(table.rows) > 1 else '; '.join(rows)}: {remark}"
        for remark, rows in labels.items()
    ]


def as_markdown(table: Table) -> str:
    head = ["Loader", "Cache", "On", *headings(table)]
    names = [(row.loader, row.cache_type, row.device or "-") for row in table.rows]
    body = [
        [*map(markdown_cell, cells), *figures(table, row)]
        for cells, row in zip(names, table.rows, strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(head, *body, strict=True)]
    rule = ["-" * width if n < 3 else f"{':':->{width}}" for n, width in enumerate(widths)]

    def line(cells: list[str]) -> str:
        padded = (f"{cell:{'<' if n < 3 else '>'}{widths[n]}}" for n, cell in enumerate(cells))
        return f"| {' | '.join(padded)} |"

    parts = [
        f"**{markdown_cell(table.model)}**, {table.date}"
        + ", unfinished" * (not table.is_complete),
        "\n".join(map(line, [head, rule, *body])),
        "\n".join(f"- {markdown_cell(remark)}" for remark in remarks(table)),
        markdown_cell(table.method),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def as_csv(tables: Sequence[Table]) -> str:
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    writer.writerow(["date", "model", *_FIGURES, "notes", "environment", "text", "text_sha256"])
    for table in tables:
        for row in table.rows:
            cells = [table.date, table.model, *(getattr(row, name) for name in _FIGURES)]
            cells += [" ".join(row.notes), row.making.get("loader", {}).get("environment")]
            cells += [table.text, table.text_sha256]
            writer.writerow(csv_cell(each) if isinstance(each, str) else each for each in cells)
    return output.getvalue()


def as_json(table: Table) -> str:
    return json.dumps(asdict(table)) + "\n"


# By a file's suffix. Without the BOM, Excel misreads any name that is not ASCII.
FORMS: dict[str, Callable[[Table], str]] = {
    "md": as_markdown,
    "csv": lambda table: f"\ufeff{as_csv([table])}",
    "json": as_json,
}

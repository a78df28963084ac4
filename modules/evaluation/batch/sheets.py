"""CSV as spreadsheets save it. The header is the first row that has the job's columns, and the
delimiter is the one that shows them, so nothing is guessed from the cells' text.
"""

import csv
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from loaders.errors import LoadstoneError
from loaders.settings import listed
from modules.evaluation.batch.columns import Columns, Entry, folded

DELIMITERS = ",;\t|"
NO_DELIMITER = "\udfff"  # in no line of text
HEADER_WITHIN = 100  # lines
TITLE_LINES = 3  # how far above the header a title may be that looks like one
LONGEST_ROW = 2**24  # characters; also how far a quote that is never closed is followed
MOST_READINGS = 20  # of the average line, because of such quotes

Line = tuple[int, str]


class _Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]
    is_broken: bool = False  # its one cell is then its first line as it stands


@dataclass(frozen=True)
class _Header:
    record: _Record
    delimiter: str

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.record.cells if cell.strip()]

    def count_of(self, columns: Columns) -> int:
        return len({*map(folded, columns.names)} & {*map(folded, self.names)})


def read_sheet(lines: Iterator[Line], columns: Columns) -> Iterator[Entry]:
    csv.field_size_limit(LONGEST_ROW)
    start = list(itertools.islice(lines, HEADER_WITHIN))
    header = _find_header(start, columns)
    titles = header.record.cells
    places, width = _places(titles, columns), len(titles)
    body = itertools.chain((each for each in start if each[0] > header.record.last_line), lines)
    # A spreadsheet quotes only its own delimiter, which one column does not reveal.
    delimiter = header.delimiter if width > 1 else NO_DELIMITER
    is_spaced = f"{delimiter} " in dict(start)[header.record.line]
    for line, _, cells, is_broken in _records(body, delimiter, is_spaced):
        where = f"Line {line}"
        if is_broken and delimiter == "\t":  # Google Sheets never quotes in TSV
            cells = cells[0].split("\t")
            is_broken = len(cells) != width
        if is_broken and width > 1:
            yield Entry(where, {}, 'Its quotes do not pair up. Write a " in a quoted cell as "".')
        elif width > 1 and cells == titles:
            continue  # files that were joined repeat their header
        elif any(map(str.strip, cells[width:])):
            problem = f"It has more cells than the header. Quote a cell that holds {delimiter!r}."
            yield Entry(where, {}, problem)
        else:
            cells += [""] * (width - len(cells))  # Excel can leave out a row's empty last cells
            found = {name: cells[place] for name, place in places.items()}
            yield Entry(where, found | {"id": found.get("id", "").strip()})


def _records(lines: Iterable[Line], delimiter: str, is_spaced: bool) -> Iterator[_Record]:
    """Those that are not blank. A stray quote spoils its own line, and swallows no others."""
    again: deque[Line] = deque()
    taken: list[Line] = []
    unread, size, reread = iter(lines), 0, 0

    def take() -> str | None:
        nonlocal size
        if not (line := again.popleft() if again else next(unread, None)):
            return None
        size = len(line[1]) + (size if taken else 0)
        taken.append(line)
        if size > LONGEST_ROW:
            raise csv.Error
        return line[1]

    while True:
        feed = iter(take, None)
        try:
            for cells in csv.reader(
                feed, delimiter=delimiter, skipinitialspace=is_spaced, strict=True
            ):
                if any(map(str.strip, cells)):
                    yield _Record(taken[0][0], taken[-1][0], cells)
                taken.clear()
            return
        except csv.Error:
            (number, text), *swallowed = taken
            again.extendleft(reversed(swallowed))
            reread += len(swallowed)
            if reread > MOST_READINGS * max(taken[-1][0], HEADER_WITHIN**2):
                message = f"From line {number} on, too many of its quotes do not pair up."
                raise LoadstoneError(f"{message} Save it again as CSV.", "bad_file") from None
            taken.clear()
            yield _Record(number, number, [text.rstrip("\n")], is_broken=True)


def _find_header(start: list[Line], columns: Columns) -> _Header:
    declared = start[0][1].strip('"\n')
    has_sep = declared[:4].lower() == "sep=" and len(declared) == len("sep=;")
    start, delimiters = (start[1:], declared[4]) if has_sep else (start, DELIMITERS)
    readings = [_Header(r, d) for d in delimiters for r in _records(start, d, is_spaced=True)]
    readings.sort(key=lambda each: (each.record.line, -len(each.record.cells)))
    fitting = [each for each in readings if not columns.lacking(each.names)]
    if not fitting:
        raise _no_header(readings, columns)
    first = fitting[0]
    lines = sorted({each.record.line for each in readings if _has_words(each)})
    below = [line for line in lines if line > first.record.line][:TITLE_LINES]

    def outranks_first(other: _Header) -> bool:
        """A title can hold a column's name too, as "Messages" does."""
        if other.record.line in below and other.count_of(columns) > first.count_of(columns):
            return True
        return other.record.line in below[:1] and len(first.names) == 1 < len(other.names)

    return next(filter(outranks_first, fitting), first)


def _has_words(header: _Header) -> bool:
    return any(name.strip(DELIMITERS) for name in header.names)


def _no_header(readings: list[_Header], columns: Columns) -> LoadstoneError:
    def likeness(header: _Header) -> tuple[int, bool]:
        return header.count_of(columns), len(header.names) > 1

    likeliest = max(readings, key=likeness, default=None)
    names = likeliest.names if likeliest else []
    shown = listed([repr(name[:40]) for name in names[:20]] or ["nothing"])
    advice = "" if columns.template else " Name the column to ask with, as in --prompt '{{text}}'."
    message = f"It has no column {columns.lacking(names)}. Its header has {shown}.{advice}"
    return LoadstoneError(message, "invalid_request")


def _places(titles: list[str], columns: Columns) -> dict[str, int]:
    places = {}
    for name in columns.names:
        exact = [place for place, title in enumerate(titles) if title.strip() == name]
        found = exact or [p for p, title in enumerate(titles) if folded(title) == folded(name)]
        if len(found) > 1:
            message = f"It has {len(found)} columns called {name!r}. Rename all but one."
            raise LoadstoneError(message, "bad_file")
        if found:
            places[name] = found[0]
    return places
